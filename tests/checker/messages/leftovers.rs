//! Messages and requests that are left when the job ends.

use std::{
    io::{Read, Write},
    mem,
};

use farside::{Job, Messages, Result};

fn messages_are_only_probed(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    for _ in 0..3 {
        match job.rank() {
            0 => messages.send::<u8>(1, 9, &[])?, // here
            _ if fixed => _ = messages.receive::<u8>(0, 9)?,
            _ => _ = messages.probe(0, 9)?,
        }
    }
    Ok(())
}

fn the_receiver_has_dropped_the_channel(job: &Job, fixed: bool) -> Result<()> {
    let messages = Some(Messages::new(job)?).filter(|_| job.rank() == 0 || fixed);
    job.barrier()?;
    match messages {
        Some(messages) if job.rank() == 0 => messages.send(1, 0, &[0_u8]), // here
        Some(messages) => messages.receive::<u8>(0, 0).map(drop),
        None => Ok(()),
    }
}

fn a_request_is_dropped_with_its_message(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    messages.send(0, 0, &[0_u8])?; // here
    let request = messages.start_receive(0, 0, vec![0_u8])?; // here
    if fixed { request.cancel().map(|(_, status)| assert!(status.is_some())) } else { Ok(()) }
}

fn a_stream_is_read_in_part(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    let mut writer = messages.writer(0, 0)?; // here
    (0..2).try_for_each(|_| writer.write_all(&[1]).and_then(|()| writer.flush())).unwrap();
    messages.reader(0, 0)?.read_exact(&mut vec![0; 1 + usize::from(fixed)]).unwrap();
    writer.finish()
}

caught_as! { Unreceived in "leftovers.rs":
    messages_are_only_probed, 2, "there are 2 more";
    the_receiver_has_dropped_the_channel, 2, "rank 0: sent to rank 1 with tag 0";
    a_request_is_dropped_with_its_message, 1, "dropped with the request started at";
    a_stream_is_read_in_part, 1, "a stream was not read to its end";
}

fn a_send_is_forgotten(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    let mut request = messages.start_send(0, 0, vec![0_u8])?; // here
    while fixed && !request.test() {}
    mem::forget(request);
    messages.receive::<u8>(0, 0).map(drop)
}

fn a_receive_is_alive_at_the_exit(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    if job.rank() == 0 {
        return messages.send(1, 0, &[0_u8]);
    }
    let request = messages.start_receive(0, 0, vec![0_u8])?; // here
    if fixed {
        return request.wait().map(drop);
    }
    job.barrier()?;
    std::process::exit(0)
}

caught_as! { Unfinished in "leftovers.rs":
    a_send_is_forgotten, 1, "rank 0: send started at";
    a_receive_is_alive_at_the_exit, 2, "rank 1: receive started at";
}
