//! A rank's collectives, run as a coroutine that stops where a real rank would wait.

use std::{cell::RefCell, rc::Rc};

use generator::{Gn, LocalGenerator};

use super::{
    super::{
        calls::CallId,
        frame::{Frame, Posted},
    },
    network::{End, Network, TEAM},
};
use crate::{
    Hop, Op, Payload, RoundHeader,
    protocol::{
        event_count::Look,
        tree::{CAPACITY, EDGE_BYTES, Edge, Position, Tree},
    },
    scalar::Update,
};

const STACK_WORDS: usize = 16 << 10;
/// The size of the vote by which `farside-onesided` agrees on a step that may fail.
const VOTE_WORDS: usize = 5;
/// A real window's name is a hash, which takes up as many bytes.
const NAMES: u64 = 1 << 62;

#[derive(Clone, Copy)]
pub enum Collective {
    Barrier,
    /// The steps of `Team::window` in `farside-onesided`.
    Window,
}

pub struct Rank {
    /// It yields whether a collective is over.
    coroutine: LocalGenerator<'static, (), bool>,
    is_running: bool,
}

impl Rank {
    pub fn new(
        network: &Rc<RefCell<Network>>,
        at: Position,
        program: &'static [Collective],
    ) -> Self {
        let network = network.clone();
        let coroutine = Gn::new_scoped_opt_local(STACK_WORDS, move |scope| {
            let scope = RefCell::new(scope);
            let pause = &|| scope.borrow_mut().yield_with(false);
            let process = Process { network: &network, pause, host: at.member };
            let mailbox = |(edge, far)| Mailbox { process: &process, edge, far };
            let neighbours = network.borrow().neighbours(at.member);
            let mut tree =
                Tree::new(at, neighbours.into_iter().enumerate().map(mailbox).collect(), CAPACITY);
            for (nth, collective) in program.iter().enumerate() {
                if nth > 0 {
                    scope.borrow_mut().yield_with(true);
                }
                tree.pass(RoundHeader::default(), &mut (), &()).unwrap();
                if let Collective::Window = collective {
                    process.make_window(&mut tree);
                }
            }
            true
        });
        Self { coroutine, is_running: false }
    }

    pub fn begin(&mut self) {
        self.is_running = true;
        assert!(!self.resume(), "a rank left a barrier before it had heard from another");
    }

    /// Lets it go on as far as it can. Returns whether that ended its collective.
    pub fn resume(&mut self) -> bool {
        let ended = self.is_running && self.coroutine.resume().unwrap();
        self.is_running &= !ended;
        ended
    }
}

struct Process<'a> {
    network: &'a RefCell<Network>,
    pause: &'a dyn Fn(),
    host: usize,
}

impl Process<'_> {
    /// After a first round: export, agree, import each neighbour's part in turn, and agree again.
    fn make_window(&self, tree: &mut Tree<Mailbox<'_>>) {
        let host = self.host;
        self.network.borrow_mut().hosts[host].windows += 1;
        self.agree(tree);
        let name = NAMES + self.network.borrow().hosts[host].windows;
        for edge in 0..tree.edges().len() {
            self.network.borrow_mut().send(End { host, edge }, Frame::Open(CallId(0), name));
            let answered = || std::mem::take(&mut self.network.borrow_mut().hosts[host].has_answer);
            self.wait(|| answered().then_some(()));
        }
        self.agree(tree);
    }

    /// Checks that every rank's vote reaches this one.
    fn agree(&self, tree: &mut Tree<Mailbox<'_>>) {
        let mut tally = Tally([1; VOTE_WORDS]);
        tree.pass(RoundHeader::default(), &mut tally, &()).unwrap();
        assert_eq!(tally.0, [self.network.borrow().hosts.len(); VOTE_WORDS]);
    }

    fn wait<R>(&self, mut ready: impl FnMut() -> Option<R>) -> R {
        loop {
            if let Some(answer) = ready() {
                return answer;
            }
            (self.pause)();
        }
    }
}

struct Tally([usize; VOTE_WORDS]);

impl Payload for Tally {
    fn load(&mut self, _: Hop, _: usize) -> &[u8] {
        bytemuck::bytes_of(&self.0)
    }

    fn unload(&mut self, hop: Hop, _: usize, bytes: &[u8]) -> bool {
        let theirs: [usize; VOTE_WORDS] = bytemuck::pod_read_unaligned(bytes);
        for (own, theirs) in self.0.iter_mut().zip(theirs) {
            *own = if hop == Hop::Down { theirs } else { *own + theirs };
        }
        true
    }
}

/// An edge over a network: it writes at the neighbour, and reads here.
struct Mailbox<'a> {
    process: &'a Process<'a>,
    edge: usize,
    far: End,
}

impl Mailbox<'_> {
    fn near(&self) -> End {
        End { host: self.process.host, edge: self.edge }
    }
}

impl Edge for Mailbox<'_> {
    fn neighbour(&self) -> usize {
        self.far.host
    }

    fn write(&self, offset: usize, data: &[u8]) {
        let put = Posted::Put { offset: self.far.edge * EDGE_BYTES + offset, data };
        self.process.network.borrow_mut().write(self.near(), Frame::Post(TEAM, put));
    }

    fn signal(&self, offset: usize, value: u64) {
        let (offset, update) =
            (self.far.edge * EDGE_BYTES + offset, Update::new(Op::Replace, value));
        let frame = Frame::Post(TEAM, Posted::Update { offset, update });
        self.process.network.borrow_mut().send(self.near(), frame);
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) {
        let memory = &self.process.network.borrow().hosts[self.process.host].memory;
        bytes.copy_from_slice(&memory[self.edge * EDGE_BYTES + offset..][..bytes.len()]);
    }

    fn observe(&self, offset: usize) -> u64 {
        let mut word = [0; 8];
        self.read(offset, &mut word);
        u64::from_le_bytes(word)
    }

    fn wait<R>(&self, _: usize, mut ready: impl FnMut(Look) -> Option<R>) -> R {
        self.process.wait(|| ready(Look::Glance))
    }

    fn is_gone(&self) -> bool {
        false
    }
}
