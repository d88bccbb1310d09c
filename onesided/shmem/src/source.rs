//! The line of the program that made a call, from its debug information.

use std::{
    backtrace::Backtrace,
    sync::{LazyLock, Mutex},
};

use farside_os::sync::unpoisoned;
use farside_runtime::check::ForeignCall;
use rustc_hash::FxHashMap;

use crate::call::Call;

/// The calling thread must be in `call`. Each place is looked up once.
#[cold]
pub(crate) fn locate(call: Call) -> &'static ForeignCall {
    static KNOWN: LazyLock<Mutex<FxHashMap<Call, &ForeignCall>>> = LazyLock::new(Mutex::default);
    unpoisoned(KNOWN.lock()).entry(call).or_insert_with(|| Box::leak(Box::new(look_up(call))))
}

/// The standard library has a reader of DWARF, but offers it only as the text of a backtrace:
/// `N: ADDRESS - FUNCTION`, and then `at FILE:LINE:COLUMN` if that is known.
pub(crate) fn look_up(call: Call) -> ForeignCall {
    let (trace, mark) =
        (format!("{:#}", Backtrace::force_capture()), format!("{:#x} - ", call.from));
    let mut lines = trace.lines().map(str::trim);
    let function = lines.find_map(|line| Some(line.split_once(&mark)?.1));
    let place = lines.next().and_then(|line| line.strip_prefix("at "));
    let known = place.or(function).filter(|&it| it != "<unknown>");
    let (mut file, mut numbers) = (known.unwrap_or("an unknown place"), [0; 2]);
    while let Some((rest, number)) = file.rsplit_once(':')
        && let (Ok(number), 0) = (number.parse(), numbers[1])
    {
        (file, numbers) = (rest, [number, numbers[0]]);
    }
    let [line, column] = numbers;
    ForeignCall { name: call.name().into(), file: file.to_owned(), line, column }
}
