//! Lists of hosts, in the forms of Open MPI, MPICH, PVM and the batch schedulers.

mod lists;
mod options;

use std::{net::IpAddr, path::Path, sync::Arc};

pub use self::options::{HostOptions, StartMode};
use self::options::{NOT_TEXT, is_key, is_login, is_name, slot_count};
use crate::text::{self, quoted};

const MAX_LINES: usize = 1 << 18;
/// Options whose values may hold a `#`.
const PATHS: [&str; 5] = ["dx=", "ep=", "wd=", "bx=", "id="];

/// Hosts in order. A host may come more than once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hostfile {
    /// Those that name a host.
    pub lines: Vec<HostLine>,
    /// Those of the last `*` line.
    pub defaults: Arc<HostOptions>,
}

/// One host and its options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostLine {
    /// A name or an address. It cannot be read as an option, or as shell text.
    pub name: String,
    /// The options on the line itself.
    pub options: HostOptions,
    /// Those of the last `*` line before it.
    pub defaults: Arc<HostOptions>,
    /// It is marked with `&`, so PVM adds it only on request and no rank goes there.
    pub is_spare: bool,
}

/// Why a list of hosts cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{problem}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct HostfileError {
    line: Option<usize>,
    problem: String,
}

impl HostfileError {
    pub(super) fn new(problem: impl ToString) -> Self {
        Self { line: None, problem: problem.to_string() }
    }
}

impl Hostfile {
    /// The longest file.
    pub const MAX_BYTES: usize = 4 << 20;

    /// Reads a file.
    pub fn read(path: &Path) -> Result<Self, HostfileError> {
        Self::parse(&text::read(path, Self::MAX_BYTES).map_err(HostfileError::new)?)
    }

    /// Reads a file's text.
    pub fn parse(text: &str) -> Result<Self, HostfileError> {
        let mut file = Self::default();
        for (line, number) in text::lines(text).zip(1..) {
            file.add(line.trim_start())
                .map_err(|problem| HostfileError { line: Some(number), problem })?;
        }
        Ok(file)
    }

    /// Reads `a,b:4,user@c,n[1-4]`. White space may part the items too.
    pub fn from_list(list: &str) -> Result<Self, HostfileError> {
        let mut file = Self::default();
        let words: Vec<_> = list.split_whitespace().map(Into::into).collect();
        file.add_hosts(&words, &[], false).map_err(HostfileError::new).map(|()| file)
    }

    fn add(&mut self, line: &str) -> Result<(), String> {
        if let Some(defaults) = line.strip_prefix('*') {
            self.defaults = HostOptions::parse(&words(defaults)?)?.into();
        } else if !line.is_empty() && !line.starts_with('#') {
            let spare = line.strip_prefix('&');
            let mut words = words(spare.unwrap_or(line))?;
            if is_grid_engine_s(&words) {
                words.truncate(2);
            }
            let is_option = |word: &String| {
                word.split_once('=').is_some_and(|it| !it.0.contains(':')) || is_key(word)
            };
            let count = words.iter().skip(1).take_while(|word| !is_option(word)).count();
            let (hosts, options) = words.split_at_checked(1 + count).ok_or("it names no host")?;
            self.add_hosts(hosts, options, spare.is_some())?;
        }
        Ok(())
    }

    /// Each of `words` names hosts, or is the number of slots of those before it.
    fn add_hosts(
        &mut self,
        words: &[String],
        options: &[String],
        is_spare: bool,
    ) -> Result<(), String> {
        let (mut words, first) = (words.iter().peekable(), self.lines.len());
        while let Some(word) = words.next() {
            let is_count = |word: &&String| {
                word.trim_end_matches(',').parse::<f64>().is_ok_and(f64::is_finite)
            };
            let slots =
                words.next_if(is_count).map(|it| format!("slots={}", it.trim_end_matches(',')));
            for item in lists::items(word)? {
                if self.lines.len() > first && item.parse::<u64>().is_ok() {
                    return Err(format!("`{item}` is no host; write slots as in a:4,b:2"));
                }
                let options: Vec<_> = options.iter().chain(&slots).cloned().collect();
                let own = HostLine::new(&item, &options)?;
                self.push(HostLine { defaults: self.defaults.clone(), is_spare, ..own })?;
            }
        }
        if self.lines.len() == first && !options.is_empty() {
            Err("it names no host".into())
        } else {
            Ok(())
        }
    }

    fn push(&mut self, host: HostLine) -> Result<(), String> {
        if let (Some(slots), Some(limit)) =
            (host.option(|it| &it.slots), host.option(|it| &it.max_slots))
            && slots > limit
        {
            return Err(format!("{slots} slots are more than max_slots={limit}"));
        } else if self.lines.len() == MAX_LINES {
            return Err(format!("a file can name at most {MAX_LINES} hosts"));
        }
        self.lines.push(host);
        Ok(())
    }
}

/// A line of `PE_HOSTFILE` has a host, its slots, a queue on it, and a binding.
fn is_grid_engine_s(words: &[String]) -> bool {
    match words {
        [host, slots, queue, binding @ ..] if binding.len() <= 1 && slot_count(slots).is_ok() => {
            queue.rsplit_once('@').is_some_and(|(_, on)| is_same_host(on, host))
                || binding.iter().any(|it| it == "UNDEFINED" || it == "<NULL>")
        }
        _ => false,
    }
}

impl HostLine {
    /// Reads `[USER@]HOST[:SLOTS]` and then options.
    pub fn parse(line: &str) -> Result<Self, HostfileError> {
        let line = words(line).and_then(|words| match words.split_first() {
            Some((host, options)) => Self::new(host, options),
            None => Err("it names no host".into()),
        });
        line.map_err(HostfileError::new)
    }

    /// The name to connect to.
    pub fn target(&self) -> &str {
        self.option(|it| &it.address).unwrap_or(&self.name)
    }

    /// The line's own value of an option, or else the default.
    pub(super) fn option<T>(&self, field: impl Fn(&HostOptions) -> &Option<T>) -> Option<&T> {
        field(&self.options).as_ref().or(field(&self.defaults).as_ref())
    }

    fn new(host: &str, options: &[String]) -> Result<Self, String> {
        if host.contains(['\0', char::REPLACEMENT_CHARACTER]) {
            return Err(format!("{} is no host's name or address; {NOT_TEXT}", quoted(host)));
        }
        let (login, rest) = host.rsplit_once('@').map_or((None, host), |it| (Some(it.0), it.1));
        let (name, slots) = match rest.rsplit_once(':') {
            Some((name, slots)) if !is_name(rest) && !rest.ends_with(']') => (name, Some(slots)),
            _ => (rest, None),
        };
        let name = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
        if !is_name(name) || !login.is_none_or(is_login) {
            return Err(format!(
                "{} is no host's name or address; use letters, digits, `_`, and after the first \
                 also `.` and `-`",
                quoted(host)
            ));
        }
        let slots = slots.map(slot_count).transpose();
        let slots =
            slots.map_err(|remedy| format!("{} is not understood; {remedy}", quoted(host)))?;
        let mut options = HostOptions::parse(options)?;
        if slots.zip(options.slots).is_some_and(|(one, other)| one != other) {
            return Err("there are two numbers of slots; keep one".into());
        }
        options.slots = slots.or(options.slots);
        options.login = login.map(Into::into).or(options.login);
        Ok(Self { name: name.into(), options, defaults: Arc::default(), is_spare: false })
    }
}

/// Whether two names are one, in any case, or one is the other without its domain.
pub fn is_same_host(a: &str, b: &str) -> bool {
    let is_short_for = |short: &str, full: &str| {
        full.len() > short.len()
            && short_name(full).is_some_and(|it| it.eq_ignore_ascii_case(short))
    };
    let [a, b] = [a, b].map(|name| name.trim_end_matches('.'));
    a.eq_ignore_ascii_case(b) || is_short_for(a, b) || is_short_for(b, a)
}

pub(super) fn plain_name(name: &str) -> String {
    name.trim_end_matches('.').to_ascii_lowercase()
}

/// The name without its domain, if it has one.
pub(super) fn short_name(full: &str) -> Option<&str> {
    full.split_once('.').filter(|_| full.parse::<IpAddr>().is_err()).map(|(short, _)| short)
}

/// The words up to any comment. Spaces round `=` do not part them, and quotes around a word or a
/// value let it hold spaces.
fn words(line: &str) -> Result<Vec<String>, String> {
    let (mut words, mut rest) = (Vec::<String>::new(), line.trim_start());
    while !rest.is_empty() && !rest.starts_with('#') {
        let bare = &rest[..rest.find(char::is_whitespace).unwrap_or(rest.len())];
        let goes_on =
            |last: &mut String| bare.starts_with('=') || last.ends_with('=') && !bare.contains('=');
        let mut word = words.pop_if(goes_on).unwrap_or_default();
        let opening = bare.find(['"', '\'']).filter(|at| *at == 0 || bare[..*at].ends_with('='));
        if let Some(at) = opening {
            let (inner, after) =
                rest[at + 1..].split_once(&rest[at..=at]).ok_or("a quote is not closed")?;
            if after.starts_with(|it: char| !it.is_whitespace() && it != '#') {
                return Err("a closing quote must end its word".into());
            }
            word.extend([&rest[..at], inner]);
            rest = after;
        } else {
            let key: String = word.chars().chain(bare.chars()).take(3).collect();
            let is_path = PATHS.contains(&&*key.to_ascii_lowercase());
            let len = bare.find('#').filter(|_| !is_path).unwrap_or(bare.len());
            word.push_str(&bare[..len]);
            rest = &rest[len..];
        }
        words.push(word);
        rest = rest.trim_start();
    }
    Ok(words)
}

#[cfg(test)]
mod tests;
