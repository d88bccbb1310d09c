//! Messages that are received as another type.

use bytemuck::{Pod, Zeroable};
use farside::{Job, Messages, Result};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Point([f64; 2]);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Edge([u64; 2]);

fn integers_are_received_as_floats(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    match job.rank() {
        0 if fixed => messages.send(1, 3, &[[1.0_f64; 3]]),
        0 => messages.send(1, 3, &[1_i64; 3]), // here
        _ => messages.receive::<f64>(None, None).map(drop), // here
    }
}

fn a_request_receives_another_struct(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    match job.rank() {
        0 => messages.start_send(1, 0, vec![Point([0.0; 2])]).map(drop), // here
        _ if fixed => messages.start_receive(0, 0, vec![0_u8; 16])?.wait().map(drop),
        _ => messages.start_receive(0, 0, vec![Edge([0; 2])])?.wait().map(drop), // here
    }
}

fn a_matched_message_outlives_its_channel(job: &Job, fixed: bool) -> Result<()> {
    let messages = Messages::new(job)?;
    messages.send(0, 0, &[1_u32, 2])?; // here
    let matched = messages.matched_probe(0, 0)?;
    drop(messages);
    if fixed {
        return matched.receive::<u32>().map(drop);
    }
    matched.receive_into(&mut [0_u64]).map(drop) // here
}

caught_as! { WrongType in "types.rs":
    integers_are_received_as_floats, 2, "rank 0: sent as `i64`";
    a_request_receives_another_struct, 2, "rank 1: received as `Edge` of 16 bytes";
    a_matched_message_outlives_its_channel, 1, "received as `u64`";
}
