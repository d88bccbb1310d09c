//! Giving another type some of the operations of an epoch.

/// Defines methods that call those of the same names on `self.epoch()`.
macro_rules! forward_to_epoch {
    ($(
        $(#[$attribute:meta])*
        fn $name:ident($($argument:ident: $type:ty),* $(,)?) -> $result:ty;
    )+) => {$(
        #[doc = concat!("As [`Epoch::", stringify!($name), "`].")]
        $(#[$attribute])*
        #[inline(always)]
        #[track_caller]
        pub fn $name(&self, $($argument: $type),*) -> Result<$result> {
            self.epoch().$name($($argument),*)
        }
    )+};
}

pub(super) use forward_to_epoch;
