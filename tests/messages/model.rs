//! Random programs of requests, held against a simple model of MPI's matching order.
//!
//! Every rank draws the same program. In each phase one rank sends to rank 0, while that posts and
//! cancels receives. One sender's messages and one thread's receives pair off in the same way however
//! they interleave. A last message ends the phase, as different senders have no order.

use farside::{
    Job, Messages, Result,
    messages::{Request, Status},
};
use fastrand::Rng;

use crate::pattern;

const PROGRAMS: u64 = 6;
const PHASES: usize = 12;
const TAGS: u32 = 4;
const LENGTHS: [usize; 8] = [1, 1, 2, 6, 7, 300, 5000, 40_000];
const ROOM: usize = 40_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Message {
    number: usize,
    channel: usize,
    rank: usize,
    tag: u32,
    len: usize,
}

#[derive(Clone, Copy, Debug)]
struct Filter {
    channel: usize,
    rank: Option<usize>,
    tag: Option<u32>,
}

impl Filter {
    fn draw(rng: &mut Rng, size: usize) -> Self {
        let (rank, tag) = (rng.usize(..size), rng.u32(..TAGS));
        Self {
            channel: rng.usize(..2),
            rank: rng.bool().then_some(rank),
            tag: rng.bool().then_some(tag),
        }
    }

    fn admits(&self, message: &Message) -> bool {
        self.channel == message.channel
            && self.rank.is_none_or(|rank| rank == message.rank)
            && self.tag.is_none_or(|tag| tag == message.tag)
    }
}

struct Receive {
    filter: Filter,
    /// What the model gives it.
    expected: Option<Message>,
    request: Request<Vec<u64>, Status>,
}

/// Both queues, searched from the front.
#[derive(Default)]
struct Model {
    receives: Vec<Receive>,
    unexpected: Vec<Message>,
}

impl Model {
    fn take(&mut self, filter: Filter) -> Option<Message> {
        Some(self.unexpected.remove(self.unexpected.iter().position(|it| filter.admits(it))?))
    }

    fn arrive(&mut self, message: Message) {
        match self
            .receives
            .iter_mut()
            .find(|it| it.expected.is_none() && it.filter.admits(&message))
        {
            Some(receive) => receive.expected = Some(message),
            None => self.unexpected.push(message),
        }
    }
}

fn check(expected: Option<Message>, found: Option<(Vec<u64>, Status)>) {
    let described = found.as_ref().map(|(_, it)| (it.rank, it.tag, it.bytes / 8));
    assert_eq!(described, expected.map(|it| (it.rank, it.tag, it.len)), "{expected:?}");
    if let Some((Message { number, len, .. }, (data, _))) = expected.zip(found) {
        assert!(data[..len] == pattern(len, number), "{expected:?} has another's data");
    }
}

fn run(job: &Job, seed: u64) -> Result<()> {
    let (channels, ends) = ([Messages::new(job)?, Messages::new(job)?], Messages::new(job)?);
    let (mut shared, mut own) = (Rng::with_seed(seed), Rng::with_seed(!seed));
    let (mut model, mut sends) = (Model::default(), Vec::new());
    for phase in 0..PHASES {
        let rank = shared.usize(..job.size());
        let draw = |at| {
            let (channel, tag, len) =
                (shared.usize(..2), shared.u32(..TAGS), LENGTHS[shared.usize(..8)]);
            Message { number: 100 * phase + at, channel, rank, tag, len }
        };
        let messages = Vec::from_iter((0..10).map(draw));
        if job.rank() == rank {
            for &Message { number, channel, tag, len, .. } in &messages {
                match own.bool() {
                    true => channels[channel].send(0, tag, &pattern(len, number))?,
                    false => {
                        sends.push(channels[channel].start_send(0, tag, pattern(len, number))?)
                    }
                }
            }
            ends.send::<u8>(0, 0, &[])?;
        }
        if job.rank() == 0 {
            for _ in 0..own.usize(..16) {
                let filter = Filter::draw(&mut own, job.size());
                let request = channels[filter.channel].start_receive(
                    filter.rank,
                    filter.tag,
                    vec![0; ROOM],
                )?;
                let expected = model.take(filter);
                model.receives.push(Receive { filter, expected, request });
                own.choice(&mut model.receives)
                    .filter(|_| phase % 2 == 0)
                    .map(|it| it.request.test());
            }
            messages.into_iter().for_each(|message| model.arrive(message));
            ends.receive::<u8>(rank, 0)?;
            settle(&mut model, &channels, &mut own)?;
        }
        job.barrier()?;
    }
    for Receive { expected, request, .. } in model.receives {
        request.cancel().map(|(data, status)| check(expected, status.map(|it| (data, it))))?;
    }
    for message in model.unexpected {
        check(Some(message), channels[message.channel].try_receive(None, None)?);
    }
    farside::messages::wait_all(sends).map(drop)
}

/// With all messages in, any call's result is determined.
fn settle(model: &mut Model, channels: &[Messages], rng: &mut Rng) -> Result<()> {
    for _ in 0..rng.usize(..12) {
        let filter = Filter::draw(rng, channels[0].team().size());
        let (messages, Filter { rank, tag, .. }) = (&channels[filter.channel], filter);
        match rng.u8(..5) {
            0 => check(model.take(filter), messages.try_receive(rank, tag)?),
            1 => {
                let found = messages.try_matched_probe(rank, tag)?;
                let found = found
                    .map(|it| Ok::<_, farside::Error>((it.status(), it.receive()?)))
                    .transpose()?;
                check(model.take(filter), found.map(|(status, data)| (data, status)));
            }
            2 => {
                let expected = model.unexpected.iter().find(|it| filter.admits(it));
                let found =
                    messages.try_probe(rank, tag)?.map(|it| (it.rank, it.tag, it.bytes / 8));
                assert_eq!(found, expected.map(|it| (it.rank, it.tag, it.len)));
            }
            _ if model.receives.is_empty() => {}
            _ => {
                let Receive { expected, mut request, .. } =
                    model.receives.remove(rng.usize(..model.receives.len()));
                assert_eq!(request.test(), expected.is_some());
                request
                    .cancel()
                    .map(|(data, status)| check(expected, status.map(|it| (data, it))))?;
            }
        }
    }
    Ok(())
}

fn random_programs_match_as_the_model_does(job: &Job) -> Result<()> {
    (0..PROGRAMS).try_for_each(|number| run(job, 100 * job.size() as u64 + number))?;
    job.barrier()
}

on_every_fabric!(random_programs_match_as_the_model_does);
