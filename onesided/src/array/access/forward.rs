//! Giving another type some of the operations of an [`Access`](super::Access).

/// Defines methods that call those of the same names on `self.access()`.
macro_rules! forward_to_access {
    ($(
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty $(where $shape:ty: Shape)?;
    )+) => {$(
        #[doc = concat!("As [`Access::", stringify!($name), "`].")]
        #[inline(always)]
        #[track_caller]
        pub fn $name(&self, $($argument: $type),*) -> $result $(where $shape: Shape)? {
            self.access().$name($($argument),*)
        }
    )+};
}

pub(super) use forward_to_access;
