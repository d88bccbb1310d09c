//! What a message orders, and what it does not.

use std::io::{Read, Write};

use farside::{Job, Messages, Result, messages::wait_any};

use crate::get_one;

fn a_put_is_not_flushed_before_the_send(job: &Job, fixed: bool) -> Result<()> {
    let (mut window, messages) = (job.window::<u64>(1)?, Messages::new(job)?);
    window.lock_all(|epoch| {
        if job.rank() == 1 {
            messages.receive::<u8>(0, 0)?;
            return get_one(epoch, 1, 0).map(|value| assert!(value == 7 || !fixed)); // here
        }
        epoch.put(1, 0, &[7])?; // here
        if fixed {
            epoch.flush(1)?;
        }
        messages.send::<u8>(1, 0, &[])
    })
}

fn a_put_follows_the_start_of_the_send(job: &Job, fixed: bool) -> Result<()> {
    let (mut window, messages) = (job.window::<u64>(1)?, Messages::new(job)?);
    window.lock_all(|epoch| {
        if job.rank() == 1 {
            messages.probe(None, None)?;
            get_one(epoch, 1, 0)?; // here
            return messages.receive::<u8>(0, 0).map(drop);
        }
        let start = || messages.start_send(1, 0, vec![0_u8; 1 << 20]);
        let early = (!fixed).then(start);
        epoch.put(1, 0, &[7])?; // here
        epoch.flush(1)?;
        early.unwrap_or_else(start)?.wait().map(drop)
    })
}

fn a_get_comes_before_the_receive_is_seen_complete(job: &Job, fixed: bool) -> Result<()> {
    let (mut window, messages) = (job.window::<u64>(3)?, Messages::new(job)?);
    window.lock_all(|epoch| {
        for index in 0..3 {
            if job.rank() == 0 {
                epoch.put(1, index, &[7])?; // here
                epoch.flush(1)?;
                messages.send(1, 0, &[0_u8])?;
                continue;
            }
            let mut requests = [messages.start_receive(0, 0, vec![0_u8])?];
            match index {
                _ if !fixed => {}
                0 => while !requests[0].test() {},
                1 => _ = wait_any(&mut requests)?,
                _ => _ = super::block_on(&mut requests[0])?,
            }
            get_one(epoch, 1, index)?; // here
            if index < 2 || !fixed {
                requests.into_iter().try_for_each(|request| request.wait().map(drop))?;
            }
        }
        Ok(())
    })
}

fn only_an_earlier_message_has_been_received(job: &Job, fixed: bool) -> Result<()> {
    let (mut window, messages) = (job.window::<u64>(1)?, Messages::new(job)?);
    window.lock_all(|epoch| {
        if job.rank() == 1 {
            while messages.try_receive::<u8>(None, u32::from(fixed))?.is_none() {}
            get_one(epoch, 1, 0)?; // here
            return messages.receive::<u8>(None, None).map(drop);
        }
        messages.send(1, 0, &[0_u8])?;
        epoch.put(1, 0, &[7])?; // here
        epoch.flush(1)?;
        messages.send(1, 1, &[0_u8])
    })
}

fn a_put_still_waits_for_its_lock_at_the_send(job: &Job, fixed: bool) -> Result<()> {
    let (mut window, messages) = (job.window::<u64>(1)?, Messages::new(job)?);
    if job.rank() == 1 {
        messages.matched_probe(0, 0)?.receive::<u8>()?;
        return window.lock(1, |epoch| get_one(epoch, 1, 0).map(drop)); // here
    }
    window.lock(1, |epoch| {
        epoch.put(1, 0, &[7])?; // here
        if fixed { Ok(()) } else { messages.send(1, 0, &[0_u8]) }
    })?;
    if fixed { messages.send(1, 0, &[0_u8]) } else { Ok(()) }
}

fn a_stream_is_flushed_before_the_put_is(job: &Job, fixed: bool) -> Result<()> {
    let (mut window, messages) = (job.window::<u64>(1)?, Messages::new(job)?);
    window.lock_all(|epoch| {
        if job.rank() == 1 {
            messages.reader(0, 0)?.read_exact(&mut [0]).unwrap();
            return get_one(epoch, 1, 0).map(drop); // here
        }
        let mut writer = messages.writer(1, 0)?;
        epoch.put(1, 0, &[7])?; // here
        writer.write_all(&[1]).unwrap();
        if !fixed {
            writer.flush().unwrap();
        }
        epoch.flush(1)?;
        writer.finish()
    })
}

caught_as! { Race in "races.rs":
    a_put_is_not_flushed_before_the_send, 2, "race on elements 0..1";
    a_put_follows_the_start_of_the_send, 2, "race on elements 0..1";
    a_get_comes_before_the_receive_is_seen_complete, 2, "race on elements 0..1";
    only_an_earlier_message_has_been_received, 2, "race on elements 0..1";
    a_put_still_waits_for_its_lock_at_the_send, 2, "not yet flushed";
    a_stream_is_flushed_before_the_put_is, 2, "race on elements 0..1";
}
