//! The console's own options, under PVM's names.

use super::{Console, Failure, Outcome};

const ROUTE: &str = "PvmRoute";
const SHOW_TIDS: &str = "PvmShowTids";
const NO_RESET: &str = "PvmNoReset";

/// Only the last two have an effect. The others are remembered for scripts that set them.
pub(super) struct Options([(&'static str, i32); 7]);

impl Default for Options {
    fn default() -> Self {
        Self([
            (ROUTE, 1),
            ("PvmDebugMask", 0),
            ("PvmAutoErr", 1),
            ("PvmFragSize", 4080),
            ("PvmResvTids", 1),
            (SHOW_TIDS, 1),
            (NO_RESET, 1),
        ])
    }
}

impl Options {
    pub(super) fn shows_tids(&self) -> bool {
        !self.0.contains(&(SHOW_TIDS, 0))
    }

    fn find(&mut self, name: &str) -> Result<&mut (&'static str, i32), Failure> {
        let found = self.0.iter_mut().find(|option| option.0.eq_ignore_ascii_case(name));
        found.ok_or_else(|| Failure::Said(format!("no option is named {name}; getopt lists them")))
    }
}

pub(super) fn get(console: &mut Console, arguments: &[String]) -> Outcome {
    let listed = match arguments {
        [] => console.options.0.to_vec(),
        [name] => vec![*console.options.find(name)?],
        _ => return Err(Failure::Usage),
    };
    console
        .said
        .extend(listed.iter().map(|(name, value)| format!("{name} Currently Set to {value}")));
    Ok(())
}

pub(super) fn set(console: &mut Console, arguments: &[String]) -> Outcome {
    let [name, value] = arguments else { return Err(Failure::Usage) };
    let option = console.options.find(name)?;
    option.1 = match (option.0, value.as_str()) {
        (ROUTE, "PvmDontRoute") => 1,
        (ROUTE, "PvmAllowDirect") => 2,
        (ROUTE, "PvmRouteDirect") => 3,
        _ => value.parse().map_err(|_| Failure::Usage)?,
    };
    if option.0 == NO_RESET {
        console.task.survive_reset(option.1 != 0)?;
    }
    Ok(())
}
