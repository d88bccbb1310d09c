//! Tagged messages, active messages and streams among the members of a group. Programs use them as
//! `farside::messages`, which has the examples.

mod active;
mod buffer;
mod channel;
mod observer;
mod operation;
mod process;
mod request;
mod scope;
mod starting;
mod status;
mod stream;
mod tagged;

pub use active::{
    Active, Decode, Encode, Handler, Raw, RawVec, Reply, ReplyHandler, RequestHandler, Token,
};
pub use buffer::{Buffer, OwnedBuffer, ReceiveBuffer, SendBuffer};
pub use operation::Report;
pub use process::{endpoint, open_endpoint};
pub use request::{AnyRequest, Inspection, Outcome, Request, wait_all, wait_any};
pub use scope::{Lent, LentMut, Scope, ScopeId, scope};
pub use status::{Matched, Status};
pub use stream::{Reader, Writer};
pub use tagged::Messages;
