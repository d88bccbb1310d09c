//! Waits for messages that nobody will send.

use std::io::Read;

use farside::{
    Job, Messages, Result,
    messages::{scope, wait_all, wait_any},
};

use super::block_on;

fn both_receive_first(job: &Job, fixed: bool) -> Result<()> {
    let (messages, other) = (Messages::new(job)?, 1 - job.rank());
    if fixed {
        messages.send(other, 0, &[1_u8])?;
    }
    messages.receive::<u8>(other, 0).map(drop) // here
}

fn a_probe_has_the_wrong_tag(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    if job.rank() == 0 {
        messages.send(1, 4, &[1_u8])?;
    } else {
        messages.matched_probe(0, if fixed { 4 } else { 5 })?.receive::<u8>()?; // here
    }
    job.barrier() // here
}

fn a_receive_has_the_wrong_tag(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    if job.rank() == 0 {
        messages.send(1, 4, &[1_u8])?;
    } else {
        messages.receive::<u8>(0, if fixed { 4 } else { 5 })?; // here
    }
    job.barrier() // here
}

fn a_receive_is_on_the_wrong_channel(job: &Job, fixed: bool) -> Result<()> {
    let channels = [Messages::new(job)?, Messages::new(job)?];
    channels[0].send(0, 0, &[1_u8])?;
    channels[usize::from(!fixed)].receive_into(None, None, &mut [0_u8]).map(drop) // here
}

/// Rank 0 is the last of its team, and rank 1 leaves early.
fn one_message_too_few_comes_from_any_rank(job: &Job, fixed: bool) -> Result<()> {
    let team = job.subset(&[2, 1, 0])?.unwrap();
    let messages = Messages::new(&team)?;
    if job.rank() == 0 {
        for _ in 0..3 - usize::from(fixed) {
            messages.receive::<u8>(None, 0)?; // here
        }
        return messages.send(0, 1, &[0_u8]);
    }
    messages.send(2, 0, &[0_u8])?;
    match job.rank() {
        1 if !fixed => std::process::exit(0),
        1 => Ok(()),
        _ => messages.receive::<u8>(2, 1).map(drop), // here
    }
}

fn a_receiver_holds_the_senders_lock(job: &Job, fixed: bool) -> Result<()> {
    let (mut window, messages) = (job.window::<u64>(1)?, Messages::new(job)?);
    if job.rank() == 0 {
        let guard = window.local()?; // here
        job.barrier()?;
        let _kept = (!fixed).then_some(guard);
        return messages.receive::<u8>(1, 0).map(drop); // here
    }
    job.barrier()?;
    window.lock(0, |epoch| epoch.put(0, 0, &[1]))?; // here
    messages.send(0, 0, &[0_u8])
}

fn the_send_follows_a_fence(job: &Job, fixed: bool) -> Result<()> {
    let (mut window, messages) = (job.window::<u64>(1)?, Messages::new(job)?);
    let mut fence = || window.fence(|_| Ok(())); // here
    if job.rank() == 1 {
        return fence().and_then(|()| messages.send(0, 0, &[0_u8]));
    }
    let request = messages.start_receive(1, 0, vec![0_u8])?; // here
    if fixed {
        fence()?;
    }
    request.wait().map(drop) // here
}

fn an_older_request_takes_the_only_message(job: &Job, fixed: bool) -> Result<()> {
    let (messages, other) = (Messages::new(job)?, 1 - job.rank());
    let older = messages.start_receive(None, 0, vec![0_u8])?;
    (0..=u8::from(fixed)).try_for_each(|it| messages.send(other, 0, &[it]))?;
    let newer = messages.start_receive(other, 0, vec![0_u8])?; // here
    wait_all([newer, older]).map(drop) // here
}

fn no_request_can_complete(job: &Job, fixed: bool) -> Result<()> {
    let (messages, other) = (Messages::new(job)?, 1 - job.rank());
    let start = |tag| messages.start_receive(other, tag, vec![0_u8]); // here
    let mut requests = [start(0)?, start(1)?];
    messages.send(other, if fixed { 1 } else { 2 }, &[0_u8])?;
    wait_any(&mut requests).map(drop) // here
}

fn a_scope_ends_before_the_send(job: &Job, fixed: bool) -> Result<()> {
    let (messages, other, mut data) = (Messages::new(job)?, 1 - job.rank(), [0_u8]);
    if fixed {
        messages.send(other, 0, &[0_u8])?;
    }
    scope(|it| messages.start_receive(other, 0, it.lend_mut(&mut data)).map(drop)) // here
}

fn an_exchange_has_the_wrong_tag(job: &Job, fixed: bool) -> Result<()> {
    let (messages, other) = (Messages::new(job)?, 1 - job.rank());
    let len = if job.rank() == 0 { 1 } else { 1 << 20 };
    let (data, mut into) = (vec![0_u8; len], vec![0_u8; 1 << 20]);
    messages.send_receive(other, 0, &data, other, u32::from(!fixed), &mut into).map(drop) // here
}

fn both_await_first(job: &Job, fixed: bool) -> Result<()> {
    let (messages, other) = (Messages::new(job)?, 1 - job.rank());
    if fixed {
        block_on(messages.start_send(other, 0, vec![0_u8])?)?;
    }
    block_on(messages.start_receive(other, 0, vec![0_u8])?).map(drop) // here
}

fn a_stream_is_left_open(job: &Job, fixed: bool) -> Result<()> {
    let (messages, other) = (Messages::new(job)?, 1 - job.rank());
    let _open = Some(messages.writer(other, 3)?).filter(|_| !fixed);
    messages.reader(other, 3)?.read_to_end(&mut Vec::new()).unwrap(); // here
    Ok(())
}

caught_as! { Deadlock in "deadlocks.rs":
    both_receive_first, 2, "waits for a message from rank 1 with tag 0";
    a_probe_has_the_wrong_tag, 2, "waits for a message from rank 0 with tag 5";
    a_receive_is_on_the_wrong_channel, 1, "from any rank with any tag on the channel made at";
    one_message_too_few_comes_from_any_rank, 3, "from rank 0 with tag 1";
    a_receiver_holds_the_senders_lock, 2, "rank 0 holds a guard";
    the_send_follows_a_fence, 2, "in the request started at";
    an_older_request_takes_the_only_message, 2, "from rank 1 with tag 0";
    no_request_can_complete, 2, "from rank 1 with tag 1";
    a_scope_ends_before_the_send, 2, "from rank 1 with tag 0";
    an_exchange_has_the_wrong_tag, 2, "from rank 1 with tag 1";
    a_receive_has_the_wrong_tag, 2, "not received one with tag 4, which rank 0 sent at tests/";
    both_await_first, 2, "from rank 1 with tag 0";
    a_stream_is_left_open, 2, "for a stream from rank 1 with tag 3";
}
