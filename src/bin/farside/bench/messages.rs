//! The rows that send messages. Each gives its time, and whether its data arrived.

use std::hint::black_box;

use farside::{Job, Messages, Result};

use super::timing::median_ns;

/// The channel, the other rank, and whether this one begins.
fn open(job: &Job) -> Result<(Messages, usize, bool)> {
    Ok((Messages::new(job)?, black_box(1 - job.rank()), job.rank() == 0))
}

/// Each rank sends from the buffer that it receives into.
#[inline(never)]
pub fn round_trip(job: &Job, count: usize, data: &[u64]) -> Result<(f64, bool)> {
    let (messages, peer, is_origin) = open(job)?;
    let mut buffer = if is_origin { data.to_vec() } else { vec![0; data.len()] };
    let ns = median_ns(count, || {
        if is_origin {
            messages.send(peer, 0, &buffer)?;
            buffer[data.len() - 1] = 0;
        }
        messages.receive_into(peer, 0, &mut buffer)?;
        if is_origin { Ok(()) } else { messages.send(peer, 0, &buffer) }
    })?;
    Ok((ns, buffer == data))
}

pub fn exchange(job: &Job, count: usize, data: &[u64]) -> Result<(f64, bool)> {
    let ((messages, peer, _), mut inbox) = (open(job)?, vec![0; data.len()]);
    let ns =
        median_ns(count, || messages.send_receive(peer, 0, data, peer, 0, &mut inbox).map(drop))?;
    Ok((ns, inbox == data))
}

/// Rank 0 starts a send of each word under a tag of its own, and rank 1 a receive.
pub fn burst(job: &Job, count: usize, data: &[u64]) -> Result<(f64, bool)> {
    let ((messages, peer, is_origin), mut inbox) = (open(job)?, vec![0; data.len()]);
    let ns = median_ns(count, || {
        farside::scope(|scope| {
            for (tag, (word, place)) in (0..).zip(data.chunks(1).zip(inbox.chunks_mut(1))) {
                if is_origin {
                    messages.start_send(peer, tag, scope.lend(word))?;
                } else {
                    messages.start_receive(peer, tag, scope.lend_mut(place))?;
                }
            }
            Ok(())
        })?;
        answer(&messages, peer, is_origin)
    })?;
    Ok((ns, is_origin || inbox == data))
}

/// The same with blocking calls, and rank 1 takes the last tag first.
pub fn backwards(job: &Job, data: &[u64]) -> Result<(f64, bool)> {
    let ((messages, peer, is_origin), mut inbox) = (open(job)?, vec![0; data.len()]);
    let ns = median_ns(1, || {
        for at in 0..data.len() {
            let last = data.len() - 1 - at;
            if is_origin {
                messages.send(peer, at as u32, &data[at..=at])?;
            } else {
                messages.receive_into(peer, last as u32, &mut inbox[last..=last])?;
            }
        }
        answer(&messages, peer, is_origin)
    })?;
    Ok((ns, is_origin || inbox == data))
}

fn answer(messages: &Messages, peer: usize, is_origin: bool) -> Result<()> {
    let word = &mut [0_u64];
    if is_origin {
        messages.receive_into(peer, 0, word).map(drop)
    } else {
        messages.send(peer, 0, word)
    }
}

pub fn probe_empty(job: &Job, count: usize) -> Result<(f64, bool)> {
    let ((messages, ..), mut has_found) = (open(job)?, false);
    let ns = median_ns(count, || messages.try_probe(None, 0).map(|it| has_found |= it.is_some()))?;
    Ok((ns, !has_found))
}
