//! Splits a command into words.

use std::ffi::OsString;

/// Quotes and backslashes work as in a shell, `$NAME` and `${NAME}` are expanded outside single
/// quotes, and `#` starts a comment. `None` if a quote or a brace is left open.
pub(super) fn split(
    line: &str,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Option<Vec<String>> {
    let (mut words, mut word, mut quote) = (Vec::new(), None::<String>, None);
    let mut rest = line.trim_start_matches('\u{feff}');
    while let Some(next) = rest.chars().next() {
        rest = &rest[next.len_utf8()..];
        match (next, quote) {
            ('#', None) if word.is_none() => break,
            (_, None) if next.is_whitespace() => words.extend(word.take()),
            ('"' | '\'', None) => (quote, _) = (Some(next), word.get_or_insert_default()),
            _ if quote == Some(next) => quote = None,
            ('\\', None | Some('"')) => {
                let mut after = rest.chars();
                word.get_or_insert_default().extend(after.next());
                rest = after.as_str();
            }
            ('$', None | Some('"')) => {
                let end = rest.find(|it: char| !it.is_ascii_alphanumeric() && it != '_');
                let name;
                (name, rest) = match rest.strip_prefix('{') {
                    Some(braced) => braced.split_once('}')?,
                    None => rest.split_at(end.unwrap_or(rest.len())),
                };
                let value = if name.is_empty() { Some("$".into()) } else { variable(name) };
                word.get_or_insert_default().push_str(&value.unwrap_or_default().to_string_lossy());
            }
            _ => word.get_or_insert_default().push(next),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

#[cfg(test)]
mod tests {
    fn split(line: &str) -> Option<Vec<String>> {
        super::split(line, |name| (name == "A").then(|| "x y".into()))
    }

    #[test]
    fn quotes_variables_and_comments() {
        let words = split(r#" a "b $A"  '$A' ${A}z\ w "" $ é#1 # rest"#).unwrap();
        assert_eq!(words, ["a", "b x y", "$A", "x yz w", "", "$", "é#1"]);
        assert_eq!(split("\u{feff}conf\r").unwrap(), ["conf"]);
        assert_eq!((split("echo 'open"), split("echo ${open")), (None, None));
    }
}
