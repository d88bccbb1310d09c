//! PVM's host file: a host on each line, and then its options.

use std::{
    fs::File,
    io::{self, Read},
    net::IpAddr,
    path::Path,
};

use super::{Error, Result, ids::MAX_HOSTS, site};

const MAX_BYTES: u64 = 1 << 20;
const MAX_NAME: usize = 255;
const OPTIONS: &str = "use lo=, so=, dx=, ep=, wd=, sp=, bx=, ip= or id=, with no space around `=`";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct HostFile {
    /// In the order in which they are first named.
    pub(super) hosts: Vec<HostLine>,
    /// Those of the last `*` line, which hosts that are added later get too.
    defaults: Options,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct HostLine {
    pub(super) name: String,
    pub(super) options: Options,
    /// It is marked with `&`, and so waits to be added.
    pub(super) is_spare: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub(super) login: Option<String>,
    pub(super) start: Option<Start>,
    pub(super) daemon: Option<String>,
    pub(super) search_path: Option<String>,
    pub(super) directory: Option<String>,
    pub(super) speed: Option<u32>,
    pub(super) debugger: Option<String>,
    pub(super) address: Option<String>,
    pub(super) vmid: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Start {
    Password,
    Manual,
}

#[derive(Debug, thiserror::Error)]
#[error("line {number}: {problem}")]
pub(super) struct BadLine {
    number: usize,
    problem: String,
}

impl HostFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            if File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_BYTES {
                return Err(io::Error::other("it is larger than 1 MiB"));
            }
            Self::parse(&bytes).map_err(io::Error::other)
        };
        let named = |cause| io::Error::other(format!("{}: {cause}", path.display()));
        read().map_err(|cause| Error::os("read the host file", named(cause)))
    }

    pub(super) fn parse(bytes: &[u8]) -> Result<Self, BadLine> {
        let mut file = Self::default();
        let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
        for (line, number) in text.split(['\n', '\r']).zip(1..) {
            // Files that were joined have a mark in the middle.
            let line = line.trim_start_matches('\u{feff}').trim_start();
            file.take(line).map_err(|problem| BadLine { number, problem })?;
        }
        Ok(file)
    }

    /// What to start for a line that is given at run time. Its options go over this file's.
    pub(super) fn complete(&self, line: &str) -> Result<HostLine, String> {
        let words = words(line)?;
        let (name, options) = words.split_first().ok_or("it names no host")?;
        let (login, name) = split_login(name)?;
        let known = self.hosts.iter().find(|host| is_same_host(&host.name, name));
        let base = known.map_or(&self.defaults, |host| &host.options).clone();
        let options = Options { login: login.or(base.login), ..base }.with(options)?;
        Ok(HostLine { name: name.into(), options, is_spare: false })
    }

    fn take(&mut self, line: &str) -> Result<(), String> {
        if let Some(defaults) = line.strip_prefix('*') {
            self.defaults = Options::default().with(&words(defaults)?)?;
        } else if !words(line)?.is_empty() {
            let spare = line.strip_prefix('&');
            let host =
                HostLine { is_spare: spare.is_some(), ..self.complete(spare.unwrap_or(line))? };
            match self.hosts.iter().position(|old| is_same_host(&old.name, &host.name)) {
                Some(at) => {
                    self.hosts[at].options = host.options;
                    self.hosts[at].is_spare &= host.is_spare;
                }
                None if self.hosts.len() < MAX_HOSTS => self.hosts.push(host),
                None => return Err(format!("there can be at most {MAX_HOSTS} hosts")),
            }
        }
        Ok(())
    }
}

impl HostLine {
    /// The name to connect to.
    pub(super) fn target(&self) -> &str {
        self.options.address.as_deref().unwrap_or(&self.name)
    }
}

impl Options {
    fn with(mut self, words: &[String]) -> Result<Self, String> {
        for word in words {
            self.set(word)
                .map_err(|remedy| format!("{} is not understood; {remedy}", quoted(word)))?;
        }
        Ok(self)
    }

    fn set(&mut self, option: &str) -> Result<(), &'static str> {
        let (key, value) = option.split_once('=').ok_or(OPTIONS)?;
        if value.is_empty() {
            return Err(OPTIONS);
        } else if value.contains(|it: char| it.is_control() || it == char::REPLACEMENT_CHARACTER) {
            return Err("save the file as plain text, in UTF-8");
        }
        let checked = |is_good: bool, remedy| is_good.then(|| Some(value.into())).ok_or(remedy);
        match key.to_ascii_lowercase().as_str() {
            "lo" => self.login = checked(is_login(value), "give a user's name")?,
            "dx" => self.daemon = checked(!value.starts_with('-'), "give the path of `pvmd`")?,
            "ip" => self.address = checked(is_name(value), "give a host's name or address")?,
            "id" => self.vmid = checked(site::is_vmid(value), site::VMID_RULE)?,
            "ep" => self.search_path = Some(value.into()),
            "wd" => self.directory = Some(value.into()),
            "bx" => self.debugger = Some(value.into()),
            "so" if value.eq_ignore_ascii_case("pw") => self.start = Some(Start::Password),
            "so" if value.eq_ignore_ascii_case("ms") => self.start = Some(Start::Manual),
            "so" => return Err("use so=pw or so=ms"),
            "sp" => {
                let speed = value.parse().ok().filter(|speed| (1..=1_000_000).contains(speed));
                self.speed = Some(speed.ok_or("give a whole number from 1 to 1000000")?);
            }
            _ => return Err(OPTIONS),
        }
        Ok(())
    }
}

/// Whether two names are one, in any case, or one is the other without its domain.
pub(super) fn is_same_host(a: &str, b: &str) -> bool {
    let is_short_for = |short: &str, full: &str| {
        full.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
            && full.parse::<IpAddr>().is_err()
    };
    let [a, b] = [a, b].map(|name| name.strip_suffix('.').unwrap_or(name));
    a.eq_ignore_ascii_case(b) || is_short_for(a, b) || is_short_for(b, a)
}

/// The words up to any comment. Quotes around a word or a value let it hold spaces.
fn words(line: &str) -> Result<Vec<String>, String> {
    let (mut words, mut rest) = (Vec::new(), line.trim_start());
    while !rest.is_empty() && !rest.starts_with('#') {
        let bare = &rest[..rest.find(char::is_whitespace).unwrap_or(rest.len())];
        let opening = bare.find(['"', '\'']).filter(|at| *at == 0 || bare[..*at].ends_with('='));
        if let Some(at) = opening {
            let (inner, after) =
                rest[at + 1..].split_once(&rest[at..=at]).ok_or("a quote is not closed")?;
            words.push([&rest[..at], inner].concat());
            rest = after;
        } else {
            // A path may hold a `#`, but a host's name cannot.
            let len = bare.find('#').filter(|_| !bare.contains('=')).unwrap_or(bare.len());
            words.push(bare[..len].into());
            rest = &rest[len..];
        }
        rest = rest.trim_start();
    }
    Ok(words)
}

fn split_login(word: &str) -> Result<(Option<String>, &str), String> {
    let (login, name) = word.rsplit_once('@').map_or((None, word), |(user, at)| (Some(user), at));
    if is_name(name) && login.is_none_or(is_login) {
        return Ok((login.map(String::from), name));
    }
    let remedy = if word.contains(['\0', char::REPLACEMENT_CHARACTER]) {
        "save the file as plain text, in UTF-8"
    } else {
        "put one host on each line, and then its options"
    };
    Err(format!("{} is no host's name or address; {remedy}", quoted(word)))
}

/// Neither this nor a login can pass for an option, or mean anything to a shell that `ssh` runs.
fn is_name(name: &str) -> bool {
    let is_plain = |text: &str| text.chars().all(|it| it.is_alphanumeric() || "._-".contains(it));
    let (address, zone) = name.split_once('%').unwrap_or((name, ""));
    (1..=MAX_NAME).contains(&name.len())
        && !name.starts_with('-')
        && (is_plain(name) || address.parse::<IpAddr>().is_ok() && is_plain(zone))
}

fn is_login(name: &str) -> bool {
    name.split('@').all(is_name)
}

fn quoted(word: &str) -> String {
    format!("`{}`", word.chars().take(80).collect::<String>().escape_debug())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> HostFile {
        HostFile::parse(text.as_bytes()).unwrap()
    }

    #[test]
    fn defaults_last_until_the_next_star() {
        let file = parse("a\n* sp=7 lo=guest\nb sp=8\n& c wd=/c\n* so=pw\nd ip=::1\n");
        let summary = |host: &HostLine| (host.options.speed, host.options.login.is_some());
        let found: Vec<_> = file.hosts.iter().map(summary).collect();
        assert_eq!(found, [(None, false), (Some(8), true), (Some(7), true), (None, false)]);
        assert!(file.hosts[2].is_spare && file.hosts[3].target() == "::1");

        let spare = file.complete("c sp=9").unwrap().options;
        assert_eq!((spare.speed, spare.directory, spare.start), (Some(9), Some("/c".into()), None));
        assert_eq!(file.complete("new").unwrap().options.start, Some(Start::Password));
    }

    #[test]
    fn files_read_the_same_however_they_are_typed() {
        let plain = parse("a lo=me wd=/x\n&b\n");
        for typed in [
            "\u{feff}a lo=me wd=/x\r\n&b\r\n",
            "a lo=me wd=/x\r&b",
            "# hosts\n\n\t a\u{a0}LO=me\twd=/x  # ours\n  & b#spare\n\n",
            "me@a wd=\"/x\"\n&'b'",
            "a lo=me\n&b\nA.example.org wd=/x\n&a\n",
        ] {
            assert_eq!(parse(typed), plain, "{typed:?}");
        }
        assert_eq!(HostFile::parse(b"# caf\xe9\na lo=me wd=/x\n&b").unwrap(), plain);
        assert_eq!(parse("a wd='/my #1'").hosts[0].options.directory.as_deref(), Some("/my #1"));
        assert_eq!(parse("a.one\na.two\n10\n10.0.0.1").hosts.len(), 4);
    }

    #[test]
    fn a_bad_line_is_named_by_number() {
        for (line, part) in [
            ("a sp=0", "`sp=0`"),
            ("a sp = 5", "`sp`"),
            ("a b", "`b`"),
            ("a slots=4", "`slots=4`"),
            ("&a so=x", "so=pw"),
            ("* id=a/b", "`id=a/b`"),
            ("a:4", "`a:4`"),
            ("a,b", "one host on each line"),
            ("-oProxyCommand=x", "no host's name"),
            ("a lo=-x", "`lo=-x`"),
            ("a ip=$(x)", "`ip=$(x)`"),
            ("a wd=\"/x", "quote"),
            ("a\0", "UTF-8"),
            ("&", "no host"),
        ] {
            let error = HostFile::parse(format!("fine\r\n\n{line}\n").as_bytes()).unwrap_err();
            let error = error.to_string();
            assert!(error.starts_with("line 3: ") && error.contains(part), "{line}: {error}");
        }
    }
}
