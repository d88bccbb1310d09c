//! Tagged messages, active messages and streams among the members of a group. Programs use them as
//! `farside::messages`, which has the examples.

mod active;
mod channel;
mod deferred;
mod stream;
mod tagged;

pub use active::{Active, ReplyHandler, RequestHandler, Token};
pub use stream::{Reader, Writer};
pub use tagged::{Messages, Status};
