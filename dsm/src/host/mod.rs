//! What nodes on one host ask of each other, whichever transport carries their data: a lifeline,
//! the file of a segment, a channel for requests, or whether they still run.
//!
//! Each node listens on a local datagram socket that has no file to leave behind. Only a channel
//! takes new descriptors, so a node that has run out still answers.

mod client;
mod lifeline;
mod message;
mod ping;
mod server;

pub(crate) use client::{fetch_channel, fetch_segment, is_gone, nudge};
pub(crate) use lifeline::Lifelines;
pub(crate) use message::{SharedFile, Source};
pub(crate) use ping::Pings;
pub(crate) use server::HostServer;
