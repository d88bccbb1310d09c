#![doc = include_str!("../docs/messages.md")]

pub use farside_msg::messages::{
    AnyRequest, Buffer, Decode, Encode, Handler, Lent, LentMut, Matched, Outcome, OwnedBuffer, Raw,
    RawVec, Reader, ReceiveBuffer, Reply, ReplyHandler, Request, RequestHandler, Scope, SendBuffer,
    Status, Token, Writer, scope, wait_all, wait_any,
};
use farside_onesided::Team;

/// Tagged messages and streams among the ranks of a team.
///
/// ```
/// # use farside::{Job, Messages};
/// # let job = Job::join()?;
/// let messages = Messages::new(&job)?;
/// let right = (job.rank() + 1) % job.size();
/// messages.send(right, 7, &[1.5, 2.5])?;
///
/// let (values, status) = messages.receive::<f64>(None, 7)?;
/// assert_eq!((values, status.tag, status.bytes), (vec![1.5, 2.5], 7, 16));
/// # Ok::<(), farside::Error>(())
/// ```
///
/// A probe describes a message before it is received:
///
/// ```
/// # use farside::{Job, Messages};
/// # let job = Job::join()?;
/// # let messages = Messages::new(&job)?;
/// messages.send(0, 7, &[1_u32, 2, 3])?;
/// let status = messages.probe(None, None)?;
/// let mut values = vec![0_u32; status.count::<u32>().unwrap()];
/// messages.receive_into(status.rank, status.tag, &mut values)?;
/// assert_eq!(values, [1, 2, 3]);
/// # Ok::<(), farside::Error>(())
/// ```
///
/// After a flush and a barrier, messages are there without a wait:
///
/// ```
/// # use farside::{Job, Messages};
/// # let job = Job::join()?;
/// # let messages = Messages::new(&job)?;
/// messages.send((job.rank() + 1) % job.size(), 7, b"hello")?;
/// messages.flush()?;
/// job.barrier()?;
///
/// assert_eq!(messages.try_probe(None, 8)?, None);
/// assert_eq!(messages.try_receive::<u8>(None, 7)?.unwrap().0, b"hello");
/// # Ok::<(), farside::Error>(())
/// ```
///
/// A stream carries bytes:
///
/// ```
/// # use farside::{Job, Messages};
/// # let job = Job::join()?;
/// # let messages = Messages::new(&job)?;
/// use std::io::{Read, Write};
///
/// let mut writer = messages.writer(0, 7)?;
/// write!(writer, "step {}", 1)?;
/// writer.finish()?;
///
/// let mut text = String::new();
/// messages.reader(0, 7)?.read_to_string(&mut text)?;
/// assert_eq!(text, "step 1");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type Messages = farside_msg::messages::Messages<Team>;

/// Calls among the ranks of a team, handled on a state `S` of the receiver.
///
/// ```
/// # use farside::{Job, messages::Active};
/// # let job = Job::join()?;
/// let mut active = Active::new(&job, Vec::new())?;
/// let append = active.register(|names, _, name: String| {
///     names.push(name);
///     Ok(names.len())
/// });
///
/// active.send(0, append, &"first".into())?;
/// assert_eq!(active.call(0, append, &"second".into())?.wait()?, 2);
/// active.quiesce()?;
/// assert_eq!(active.into_state(), ["first", "second"]);
/// # Ok::<(), farside::Error>(())
/// ```
///
/// A handler of requests may instead reply to another handler:
///
/// ```
/// # use farside::{Job, messages::Active};
/// # let job = Job::join()?;
/// let mut active = Active::new(&job, None)?;
/// let answer = active.on_reply(|state, _rank, data: &[u64]| {
///     *state = Some(data[0]);
///     Ok(())
/// });
/// let square = active.on_request(move |_, token, data: &[u64]| {
///     token.reply(answer, &[data[0] * data[0]])
/// });
///
/// active.request(job.rank(), square, &[12])?;
/// active.wait_until(Option::is_some)?;
/// assert_eq!(active.poll()?, 0);
/// assert_eq!(active.into_state(), Some(144));
/// # Ok::<(), farside::Error>(())
/// ```
pub type Active<'a, S> = farside_msg::messages::Active<'a, S, Team>;
