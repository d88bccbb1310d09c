//! The endpoint's promises, between nodes of one process.

use std::{
    iter,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use farside_dsm::{Config, Key, Node, Transport};
use farside_msg::{
    Choice, Completion, Contact, Endpoint, Envelope, Error, Outgoing, Pattern, Payload, Start,
    Target, Wait,
};

struct Party {
    endpoint: Endpoint,
    node: Arc<Node>,
}

impl Party {
    fn new(transport: Transport, label: u64) -> Self {
        let mut config = Config::new(Key::from_bytes([7; 32]));
        config.transport = transport;
        let node = Arc::new(Node::new(config).unwrap());
        Self { endpoint: Endpoint::open(node.clone(), label).unwrap(), node }
    }

    fn knows(&self, other: &Self) -> Contact {
        self.endpoint.contact(other.node.address()).unwrap()
    }

    /// The limit only turns a hang into a failure.
    fn next(&self, from: Option<Contact>, tag: Option<u64>) -> Result<(Envelope, Vec<u8>), Error> {
        let (mut data, wait) = (Vec::new(), Wait::Until(Instant::now() + Duration::from_secs(100)));
        let pattern = tag.map_or(from.into(), |tag| Pattern::from(from).with_tag(tag));
        let envelope = self.endpoint.receive(pattern, |_| Choice::Take, &mut data, wait)?;
        Ok((envelope.expect("a message within the time limit"), data))
    }

    fn is_idle(&self) -> bool {
        self.endpoint.receive(None, |_| Choice::Leave, &mut [][..], Wait::Never).unwrap().is_none()
    }
}

fn pair(transport: Transport) -> (Party, Party) {
    (Party::new(transport, 0), Party::new(transport, 1))
}

fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|at| (at ^ at >> 8 ^ at >> 16 ^ len) as u8).collect()
}

fn lengths() -> impl Iterator<Item = usize> {
    (0..70).chain(
        (7..22).flat_map(|bits| [(1 << bits) - 1, 1 << bits, (1 << bits) + 48, (1 << bits) + 49]),
    )
}

fn every_length_arrives_in_order_while_nobody_receives(transport: Transport) {
    let (a, b) = pair(transport);
    for len in lengths() {
        let data = pattern(len);
        let parts = [&data[..len / 3], &[], &data[len / 3..]];
        let message = Outgoing::new(a.knows(&b), !(len as u64), Payload::parts(&parts));
        let remote_data = (len % 3 == 0).then_some(len as u64 + 7);
        let message = Outgoing { kind: len as u8, remote_data, ..message };
        a.endpoint.send_message(&message, Wait::Forever).unwrap();
    }
    for len in lengths() {
        let (envelope, data) = b.next(None, None).unwrap();
        assert_eq!((envelope.from, envelope.label), (b.knows(&a), 0));
        assert_eq!((envelope.tag, envelope.kind, envelope.len), (!(len as u64), len as u8, len));
        assert_eq!(envelope.remote_data, (len % 3 == 0).then_some(len as u64 + 7));
        assert!(data == pattern(len), "{len} bytes");
    }
    assert!(b.is_idle());
}

fn every_length_comes_back_from_a_waiting_receiver(transport: Transport) {
    let (a, b) = pair(transport);
    thread::scope(|scope| {
        scope.spawn(|| {
            for _ in lengths() {
                let (envelope, data) = b.next(None, None).unwrap();
                b.endpoint.send(envelope.from, 0, 0, &data).unwrap();
            }
        });
        for len in lengths() {
            a.endpoint.send(a.knows(&b), 0, 0, &pattern(len)).unwrap();
            assert!(a.next(Some(a.knows(&b)), None).unwrap().1 == pattern(len), "{len} bytes");
        }
    });
}

fn messages_outlive_their_sender_and_then_it_is_lost(transport: Transport) {
    let (a, b) = pair(transport);
    let (to, from) = (a.knows(&b), b.knows(&a));
    for tag in 0..3 {
        a.endpoint.send(to, tag, 0, &pattern(100_000)).unwrap();
    }
    drop(a);
    assert!(matches!(b.next(Some(from), Some(9)), Err(Error::PeerLost { .. })));
    for tag in [2, 0, 1] {
        assert!(b.next(Some(from), Some(tag)).unwrap().1 == pattern(100_000));
    }
    assert!(matches!(b.endpoint.send(from, 0, 0, &[]), Err(Error::PeerLost { .. })));
}

/// In shared memory the first goes by the fastbox, and the rest fill every cell.
fn the_last_of_a_full_ring_outlives_its_sender(transport: Transport) {
    const LAST: u64 = 256;
    let (a, b) = pair(transport);
    let (to, from) = (a.knows(&b), b.knows(&a));
    b.endpoint.send(from, 0, 0, &[]).unwrap();
    a.next(None, None).unwrap();
    (0..=LAST).for_each(|tag| a.endpoint.send(to, tag, 0, &[]).unwrap());
    drop(a);
    while !b.endpoint.is_gone(from) {
        thread::sleep(Duration::from_millis(1));
    }
    assert_eq!(b.next(Some(from), Some(LAST)).unwrap().0.tag, LAST);
}

fn a_full_receiver_refuses_and_recovers(transport: Transport) {
    let (a, b) = pair(transport);
    b.endpoint.set_limit(4 << 20);
    let send = |tag, len| a.endpoint.send(a.knows(&b), tag, 0, &vec![1; len]);
    assert!(matches!(send(99, 5 << 20), Err(Error::Full { len: 0x50_0000, .. })));
    let sent = (0..1000).take_while(|&tag| send(tag, 10_000).is_ok()).count() as u64;
    assert!((400..900).contains(&sent), "{sent} were accepted");
    assert!(matches!(send(0, 1), Err(Error::Full { .. })));
    for tag in 0..sent {
        assert_eq!(b.next(None, None).unwrap().0.tag, tag);
    }
    assert!(b.is_idle());
    b.endpoint.send(b.knows(&a), 0, 0, &[]).unwrap();
    a.next(None, None).unwrap();
    send(7, 3 << 20).unwrap();
    assert_eq!(b.next(None, None).unwrap().0.tag, 7);
}

fn many_senders_lose_nothing(transport: Transport) {
    const SENDERS: usize = 70;
    const EACH: u64 = 300;
    let receiver = Party::new(transport, 0);
    thread::scope(|scope| {
        for label in 0..SENDERS as u64 {
            let receiver = &receiver;
            scope.spawn(move || {
                let sender = Party::new(transport, label);
                let to = sender.knows(receiver);
                (0..EACH).for_each(|tag| sender.endpoint.send(to, tag, 0, &[1; 60]).unwrap());
            });
        }
        let mut counts = [0; SENDERS];
        for _ in 0..SENDERS as u64 * EACH {
            let (envelope, _) = receiver.next(None, None).unwrap();
            assert_eq!(envelope.tag, counts[envelope.label as usize]);
            counts[envelope.label as usize] += 1;
        }
    });
    assert!(receiver.is_idle());
}

fn threads_each_get_their_own(transport: Transport) {
    let (a, b) = pair(transport);
    thread::scope(|scope| {
        for tag in 0..3 {
            for (own, other, starts) in [(&a, &b, true), (&b, &a, false)] {
                scope.spawn(move || {
                    for round in 0..200 {
                        let data = pattern(round * round + tag as usize);
                        let send = || own.endpoint.send(own.knows(other), tag, 0, &data).unwrap();
                        starts.then(send);
                        assert!(own.next(None, Some(tag)).unwrap().1 == data);
                        (!starts).then(send);
                    }
                });
            }
        }
    });
}

fn a_message_to_oneself_comes_after_those_that_have_landed(transport: Transport) {
    let (a, b) = pair(transport);
    a.endpoint.send(a.knows(&b), 1, 0, b"first").unwrap();
    a.endpoint.flush().unwrap();
    b.endpoint.send(b.knows(&b), 2, 0, b"second").unwrap();
    let mut short = [0; 3];
    let first = b.endpoint.receive(None, |_| Choice::Take, &mut short[..], Wait::Never).unwrap();
    assert_eq!((first.map(|it| it.len), &short), (Some(5), b"fir"));
    assert_eq!(b.next(None, None).unwrap().1, b"second");
}

fn a_closed_endpoint_is_an_error(transport: Transport) {
    let (a, b) = pair(transport);
    let (to, Party { endpoint, node: _alive }) = (a.knows(&b), b);
    a.endpoint.send(to, 0, 0, &[]).unwrap();
    drop(endpoint);
    let sent = a.endpoint.send(to, 0, 0, &vec![0; 5 << 20]);
    assert!(matches!(sent, Err(Error::NoEndpoint { .. })), "{sent:?}");
}

/// The flood is for a context that is closed, so it never fills the receiver.
fn a_receive_amid_a_flood_holds_up_no_other_thread(transport: Transport) {
    let ((flooder, receiver), latecomer) = (pair(transport), Party::new(transport, 2));
    let (is_over, (sent, has_begun)) = (AtomicBool::new(false), mpsc::sync_channel(1));
    let give_up = Instant::now() + Duration::from_secs(60);
    thread::scope(|scope| {
        scope.spawn(|| {
            let message = Outgoing::new(flooder.knows(&receiver), 0, &[][..]);
            let message = Outgoing { context: farside_msg::Context(99), ..message };
            while !is_over.load(Relaxed) && Instant::now() < give_up {
                flooder.endpoint.send_message(&message, Wait::Forever).unwrap();
                let _ = sent.try_send(());
            }
        });
        scope.spawn(|| receiver.next(None, Some(1)).unwrap());
        for () in has_begun.iter().take(2000) {
            let pattern = Pattern::from(None).with_tag(2);
            let found = receiver.endpoint.receive_to(pattern, Target::peek(), Wait::Never);
            assert_eq!(found.unwrap().envelope(), None);
        }
        latecomer.endpoint.send(latecomer.knows(&receiver), 1, 0, &[]).unwrap();
        is_over.store(true, Relaxed);
    });
    assert!(Instant::now() < give_up, "they had to wait for the end of the flood");
}

fn a_mask_selects_among_all_sixty_four_bits(transport: Transport) {
    let (a, b) = pair(transport);
    let tags = [0x8000_0000_0000_0001, 0x0000_0001_0000_0002, 0x8000_0001_0000_0002];
    tags.iter().for_each(|&tag| a.endpoint.send(a.knows(&b), tag, 0, &[]).unwrap());
    for (tag, ignore, expected) in [(1 << 63 | 2, 1 << 32, 2), (0, !(1 << 63), 1), (1, !0xf, 0)] {
        let pattern = Pattern { tag, ignore, ..None.into() };
        let found = b.endpoint.receive_to(pattern, Target::claim(), Wait::Forever).unwrap();
        assert_eq!(found.envelope().unwrap().tag, tags[expected]);
    }
    assert!(b.is_idle());
}

fn truncation_is_reported_and_disturbs_nothing(transport: Transport) {
    let (a, b) = pair(transport);
    for len in [9, 5000, 3 << 20] {
        let (data, mut out) = (pattern(len), vec![0; len / 2]);
        let message =
            Outgoing { remote_data: Some(!0), ..Outgoing::new(a.knows(&b), 1, &data[..]) };
        // SAFETY: both requests are finished before their buffers are touched or dropped.
        let (receive, send) = unsafe {
            let receive = b.endpoint.start_receive(
                None.into(),
                Target::truncating(&mut out),
                Start::Background,
            );
            (receive.unwrap(), a.endpoint.start_send(&message, Start::Background).unwrap())
        };
        let Completion::Truncated(envelope) = receive.complete(Wait::Forever).unwrap() else {
            panic!()
        };
        assert_eq!(send.complete(Wait::Forever).unwrap(), Completion::Done);
        assert_eq!((envelope.len, envelope.remote_data), (len, Some(!0)));
        assert!(out == data[..len / 2]);
    }
    assert!(b.is_idle());
}

fn one_buffer_takes_many_messages(transport: Transport) {
    const LENGTHS: [usize; 6] = [3, 0, 200_000, 49, 8, 1000];
    let ((a, b), mut buffer) = (pair(transport), vec![0; 200_100]);
    let send = |&len: &usize| a.endpoint.send(a.knows(&b), 0, 0, &pattern(len)).unwrap();
    LENGTHS[..2].iter().for_each(send);
    b.endpoint.await_message(Wait::Forever).unwrap();
    // SAFETY: the request is finished before the buffer is touched or dropped.
    let many = unsafe {
        b.endpoint.start_receive(None.into(), Target::many(&mut buffer, 32), Start::Background)
    };
    LENGTHS[2..].iter().for_each(send);
    let mut many = many.unwrap();
    let places = Vec::from_iter(
        iter::from_fn(|| many.next_message(Wait::Forever)).map(|(at, it)| (at, it.len)),
    );
    assert_eq!(many.finish().unwrap(), Completion::Done);
    assert_eq!(places, [(0, 3), (8, 0), (8, 200_000), (200_008, 49), (200_064, 8)]);
    assert!(places.iter().all(|&(at, len)| buffer[at..][..len] == pattern(len)));
    assert!(b.next(None, None).unwrap().1 == pattern(1000));
}

/// With a search through either queue, this would take hours.
#[test]
fn a_million_messages_are_matched_in_any_order() {
    const COUNT: u64 = 1_000_000;
    let party = Party::new(Transport::Shm, 0);
    let (endpoint, own) = (&party.endpoint, party.knows(&party));
    let wanted = |tag: u64| match tag % 3 {
        0 => Pattern::from(Some(own)).with_tag(tag << 8),
        1 => Pattern::from(None).with_tag(tag << 8),
        _ => Pattern { tag: tag << 8, ignore: 0xff, ..None.into() },
    };
    let send_all =
        |count: u64| (0..count).for_each(|tag| endpoint.send(own, tag << 8, 0, &[]).unwrap());
    send_all(COUNT);
    for tag in (0..COUNT).rev() {
        let found = endpoint.receive(wanted(tag), |_| Choice::Take, &mut [][..], Wait::Never);
        assert_eq!(found.unwrap().unwrap().tag, tag << 8);
    }
    // SAFETY: the target borrows nothing.
    let post =
        |tag| unsafe { endpoint.start_receive(wanted(tag), Target::claim(), Start::Awaited) };
    let receives = Vec::from_iter((0..COUNT / 5).rev().map(|tag| (tag, post(tag).unwrap())));
    send_all(COUNT / 5);
    for (tag, receive) in receives {
        assert_eq!(receive.finish().unwrap().envelope().unwrap().tag, tag << 8);
    }
}

macro_rules! on_every_transport {
    ($($case:ident),+ $(,)?) => {$(
        mod $case {
            #[test]
            fn shm() {
                super::$case(super::Transport::Shm)
            }

            #[test]
            fn udp() {
                super::$case(super::Transport::Udp)
            }
        }
    )+};
}

on_every_transport!(
    every_length_arrives_in_order_while_nobody_receives,
    every_length_comes_back_from_a_waiting_receiver,
    messages_outlive_their_sender_and_then_it_is_lost,
    the_last_of_a_full_ring_outlives_its_sender,
    a_full_receiver_refuses_and_recovers,
    many_senders_lose_nothing,
    threads_each_get_their_own,
    a_message_to_oneself_comes_after_those_that_have_landed,
    a_closed_endpoint_is_an_error,
    a_mask_selects_among_all_sixty_four_bits,
    truncation_is_reported_and_disturbs_nothing,
    one_buffer_takes_many_messages,
    a_receive_amid_a_flood_holds_up_no_other_thread,
);

#[test]
fn a_ring_takes_requests_only_from_its_sender() {
    let ((a, b), c) = (pair(Transport::Udp), Party::new(Transport::Udp, 2));
    a.endpoint.send(a.knows(&b), 0, 0, b"secret").unwrap();
    assert_eq!(b.next(None, None).unwrap().1, b"secret");
    let ring = b.node.address().segment((0x6d73_6703 << 32) + 1);
    let (senders, others) = (a.node.import(&ring).unwrap(), c.node.import(&ring).unwrap());
    let (mut before, mut after) = ([0; 1024], [0; 1024]);
    for _ in 0..20 {
        senders.get(0, &mut before).unwrap();
        let put = others.put(0, &[0xff; 1024]).and_then(|()| others.flush());
        for refused in [put, others.get(0, &mut after)] {
            assert!(matches!(refused, Err(farside_dsm::Error::Withdrawn { .. })), "{refused:?}");
        }
        senders.get(0, &mut after).unwrap();
        assert_eq!(before, after);
    }
}
