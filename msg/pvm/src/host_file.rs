//! PVM's reading of a host file: a host that is named twice counts once.

use std::{io, path::Path, sync::Arc};

use farside_runtime::{
    hosts::{HostLine, HostOptions, Hostfile, HostfileError, is_same_host},
    text,
};

use super::{Error, Result, ids::MAX_HOSTS};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct HostTable {
    /// In the order in which they are first named.
    pub(super) hosts: Vec<HostLine>,
    /// Those of the last `*` line, which hosts that are added later get too.
    defaults: Arc<HostOptions>,
}

impl HostTable {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let named = |cause| io::Error::other(format!("{}: {cause}", path.display()));
        let table = text::read(path, Hostfile::MAX_BYTES).and_then(|text| Self::parse(&text));
        table.map_err(|cause| Error::os("read the host file", named(cause)))
    }

    pub(super) fn parse(text: &str) -> io::Result<Self> {
        let Hostfile { lines, defaults } = Hostfile::parse(text).map_err(io::Error::other)?;
        let mut hosts = Vec::<HostLine>::new();
        for line in lines {
            if let Some(old) = hosts.iter_mut().find(|old| is_same_host(&old.name, &line.name)) {
                old.options = line.options.or(&old.options);
                old.is_spare &= line.is_spare;
            } else if hosts.len() < MAX_HOSTS {
                let options = line.options.or(&line.defaults);
                hosts.push(HostLine { options, defaults: Arc::default(), ..line });
            } else {
                return Err(io::Error::other(format!("there can be at most {MAX_HOSTS} hosts")));
            }
        }
        Ok(Self { hosts, defaults })
    }

    /// What to start for a line that is given at run time. Its options go over the file's.
    pub(super) fn complete(&self, line: &str) -> Result<HostLine, HostfileError> {
        let line = HostLine::parse(line)?;
        let known = self.hosts.iter().find(|host| is_same_host(&host.name, &line.name));
        let base = known.map_or(&*self.defaults, |host| &host.options);
        Ok(HostLine { options: line.options.or(base), ..line })
    }
}

#[cfg(test)]
mod tests {
    use farside_runtime::hosts::StartMode;

    use super::*;

    fn parse(text: &str) -> HostTable {
        HostTable::parse(text).unwrap()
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
        assert_eq!(file.complete("new").unwrap().options.start, Some(StartMode::Password));
    }

    #[test]
    fn files_read_the_same_however_they_are_typed() {
        let plain = parse("a lo=me wd=/x\n&b\n");
        for typed in [
            "\u{feff}a lo=me wd=/x\r\n&b\r\n",
            "a lo=me wd=/x\r&b",
            "# hosts\n\n\t a\u{a0}LO=me\twd=/x  # ours\n  & b#spare\n\n",
            "a lo=me wd=/x\n&b\n* lo=you sp=5\na\n*",
            "me@a wd=\"/x\"\n&'b'",
            "a lo=me\n&b\nA.example.org wd=/x\n&a\n",
        ] {
            assert_eq!(parse(typed), plain, "{typed:?}");
        }
        assert_eq!(parse(&text::decode(b"# caf\xe9\na lo=me wd=/x\n&b")), plain);
        assert_eq!(parse("a wd='/my #1'").hosts[0].options.directory.as_deref(), Some("/my #1"));
        assert_eq!(parse("a.one\na.two\n10\n10.0.0.1").hosts.len(), 4);
        assert_eq!(parse("a slots=4\nb:4").hosts.len(), 2);
    }

    #[test]
    fn a_bad_line_is_named_by_number() {
        for (line, part) in [
            ("a sp=0", "`sp=0`"),
            ("a sp 7", "`sp`"),
            ("&a so=x", "so=pw"),
            ("* id=a/b", "`id=a/b`"),
            ("-oProxyCommand=x", "no host's name"),
            ("a lo=-x", "`lo=-x`"),
            ("a ip=$(x)", "`ip=$(x)`"),
            ("a wd=\"/x", "quote"),
            ("a\0", "UTF-8"),
            ("&", "no host"),
        ] {
            let error = HostTable::parse(&format!("fine\r\n\n{line}\n")).unwrap_err();
            let error = error.to_string();
            assert!(error.starts_with("line 3: ") && error.contains(part), "{line}: {error}");
        }
    }
}
