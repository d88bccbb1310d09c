//! The variables in a path of a host file.

#[derive(Clone, Copy, Debug)]
pub(super) enum Piece<'a> {
    Text(&'a str),
    /// The name has only ASCII's letters and digits and `_`, and starts with no digit.
    Variable {
        name: &'a str,
        written: &'a str,
    },
}

/// Finds the `$NAME` and `${NAME}` in a path, and a `~` at its start.
pub(super) fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    if text == "~" || text.starts_with("~/") {
        pieces.push(Piece::Variable { name: "HOME", written: "~" });
        text = &text[1..];
    }
    while let Some(at) = text.find('$') {
        pieces.push(Piece::Text(&text[..at]));
        let braces = usize::from(text[at + 1..].starts_with('{'));
        let rest = &text[at + 1 + braces..];
        let len = rest.bytes().take_while(|it| it.is_ascii_alphanumeric() || *it == b'_').count();
        let is_variable = rest.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
            && (braces == 0 || rest[len..].starts_with('}'));
        let written;
        (written, text) = text[at..].split_at(if is_variable { 1 + len + 2 * braces } else { 1 });
        let variable = Piece::Variable { name: &rest[..len], written };
        pieces.push(if is_variable { variable } else { Piece::Text(written) });
    }
    pieces.push(Piece::Text(text));
    pieces
}
