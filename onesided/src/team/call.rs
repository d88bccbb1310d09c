//! What a rank asks of a collective: all that the ranks must agree on.

use std::fmt;

use farside_dsm::{Op, RoundHeader, Scalar};
use farside_runtime::Name;

use crate::element::Kind;

macro_rules! tags {
    ($($tag:ident $name:literal,)+) => {
        /// Which collective a round of a barrier belongs to. There is room for 32.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Tag { $($tag),+ }

        impl Tag {
            /// The name of the method.
            #[inline]
            pub(super) fn name(self) -> &'static str {
                match self { $(Self::$tag => $name),+ }
            }
        }
    };
}

tags! {
    Barrier "barrier",
    Fence "fence",
    Window "window",
    Expose "expose",
    EndExpose "end of expose",
    AllocSymmetric "alloc_symmetric",
    FreeSymmetric "free_symmetric",
    Agreement "agreement",
    Retirement "retirement",
    Piece "piece",
    Closing "closing",
    Count "count",
    Split "split",
    SplitByHost "split_by_host",
    Subset "subset",
    Duplicate "duplicate",
    Broadcast "broadcast",
    Reduce "reduce",
    Allreduce "allreduce",
    Scan "scan",
    ExclusiveScan "exclusive_scan",
    Gather "gather",
    GatherUneven "gather_uneven",
    Scatter "scatter",
    ScatterUneven "scatter_uneven",
    Allgather "allgather",
    AllgatherUneven "allgather_uneven",
    AllToAll "all_to_all",
    AllToAllUneven "all_to_all_uneven",
    AllToAllVecs "all_to_all_vecs",
}

impl Tag {
    #[inline]
    pub(crate) fn round_header(self) -> RoundHeader {
        RoundHeader { tag: self as u16, flags: [false; 2] }
    }
}

/// How a reduction combines elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operator {
    Builtin { op: Op, scalar: u8 },
    Closure,
}

impl Operator {
    #[inline(always)]
    pub(super) fn builtin<T: Scalar>(op: Op) -> Self {
        Self::Builtin { op, scalar: T::KIND as u8 }
    }
}

/// How much a call moves, as far as that is the same on all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Extent {
    Free,
    Elements(usize),
    /// The digest of a list of counts or ranks.
    List(u64),
}

/// A collective call. Correct programs make equal ones on all ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    pub(crate) tag: Tag,
    pub(crate) root: Option<usize>,
    pub(crate) operator: Option<Operator>,
    /// 0 for a call without elements.
    pub(crate) element_size: usize,
    pub(crate) element_kind: Kind,
    pub(crate) extent: Extent,
}

impl Call {
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(crate) fn new(tag: Tag) -> Self {
        Self {
            tag,
            root: None,
            operator: None,
            element_size: 0,
            element_kind: Kind::Other,
            extent: Extent::Free,
        }
    }

    #[inline(always)]
    pub(crate) fn of<T: 'static>(tag: Tag) -> Self {
        Self { element_size: size_of::<T>(), element_kind: Kind::of::<T>(), ..Self::new(tag) }
    }

    #[inline(always)]
    pub(super) fn on<T: 'static>(tag: Tag, elements: &[T]) -> Self {
        Self { extent: Extent::Elements(elements.len()), ..Self::of::<T>(tag) }
    }

    #[inline(always)]
    pub(super) fn at(self, root: usize) -> Self {
        Self { root: Some(root), ..self }
    }

    #[inline(always)]
    pub(super) fn by(self, operator: Operator) -> Self {
        Self { operator: Some(operator), ..self }
    }

    /// Fails if the operation has no meaning for the elements. Every rank that makes the call finds
    /// that by itself.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn check_operator(self) -> farside_dsm::Result<()> {
        match (self.operator, self.element_kind) {
            (Some(Operator::Builtin { op, .. }), Kind::Complex) => {
                op.check::<num_complex::Complex64>()
            }
            _ => Ok(()),
        }
    }

    pub(super) fn listing(self, list: &[usize]) -> Self {
        Self { extent: Extent::List(Name::digest(list)), ..self }
    }

    /// From the low bits: the tag (5), whether a header leads the payload (1), the operator (5),
    /// and its scalar type (5).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn round_header(self, has_header: bool) -> RoundHeader {
        let operator = match self.operator {
            None => 0,
            Some(Operator::Closure) => 1,
            Some(Operator::Builtin { op, scalar }) => (op as u16 + 2) | u16::from(scalar) << 5,
        };
        let tag = self.tag as u16 | u16::from(has_header) << 5 | operator << 6;
        RoundHeader { tag, flags: [false; 2] }
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.tag)?;
        match self.extent {
            Extent::Elements(len) => {
                write!(f, " of {len} elements of {} bytes", self.element_size)?
            }
            _ if self.element_size > 0 => write!(f, " of {}-byte elements", self.element_size)?,
            _ => {}
        }
        if let Some(letter) = self.element_kind.letter() {
            write!(f, " ({letter}{})", 8 * self.element_size)?;
        }
        match self.operator {
            Some(Operator::Builtin { op, .. }) => write!(f, " by {op:?}")?,
            Some(Operator::Closure) => write!(f, " by a closure")?,
            None => {}
        }
        self.root.map_or(Ok(()), |root| write!(f, " with root {root}"))
    }
}
