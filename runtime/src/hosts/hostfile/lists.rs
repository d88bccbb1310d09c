//! Several hosts in one word: `a,b`, Slurm's `n[01-04,07]`, LSF's `4*a:2*b`, and PBS's `a/0*2+b/0`.

use std::net::IpAddr;

use super::MAX_LINES;
use crate::text::quoted;

/// The items of a word, with its ranges expanded. Each is `[USER@]HOST[:SLOTS]`, if it is valid.
pub(super) fn items(word: &str) -> Result<Vec<String>, String> {
    if word.starts_with('+') {
        return Err(format!("{} is relative to an allocation; name the host", quoted(word)));
    }
    let separators = match (word.contains('/'), word.contains('*')) {
        // Commas are between cores here.
        (true, _) => "+",
        (false, true) => ",+:",
        (false, false) => ",+",
    };
    let (mut all, mut is_in_brackets) = (Vec::new(), false);
    let is_separator = |it| {
        is_in_brackets = it == '[' || is_in_brackets && it != ']';
        !is_in_brackets && separators.contains(it)
    };
    for item in word.split_terminator(is_separator).filter(|item| !item.is_empty()) {
        let refusal = |remedy| format!("{} is not understood; {remedy}", quoted(item));
        all.extend(expand(&with_slots(item), MAX_LINES - all.len()).map_err(refusal)?);
    }
    Ok(all)
}

/// Rewrites the slots of LSF's `4*a`, and of PBS's `a:ppn=4`, `a/0*4` and `a/0-2,5`.
fn with_slots(item: &str) -> String {
    let is_number = |text: &str| text.parse::<usize>().is_ok();
    match (item.split_once('/'), item.split_once('*')) {
        (Some((name, cores)), None) => match count_of(cores) {
            Some(1) => name.into(),
            Some(count) => format!("{name}:{count}"),
            None => item.into(),
        },
        (Some((name, _)), Some((_, slots))) => format!("{name}:{slots}"),
        (None, Some((slots, name))) if is_number(slots) => format!("{name}:{slots}"),
        _ => item.replacen(":ppn=", ":", 1),
    }
}

/// How many numbers a list such as `0-2,5` has.
fn count_of(list: &str) -> Option<usize> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(usize::from(last.parse::<u16>().ok()?.checked_sub(first.parse().ok()?)?) + 1)
    };
    list.split(',').map(count).sum()
}

/// Gives at most `room` names.
fn expand(mut item: &str, room: usize) -> Result<Vec<String>, &'static str> {
    const TOO_MANY: &str = "a list can name at most 262144 hosts";
    if item.len() > 1 << 16 || item.matches('[').count() > 8 {
        return Err("give at most 8 ranges and 65536 bytes in one name");
    }
    let mut names = vec![String::new()];
    while let Some((before, rest)) = item.split_once('[') {
        let (ranges, after) = rest.split_once(']').ok_or("close its bracket")?;
        if ranges.split('%').next().is_some_and(|address| address.parse::<IpAddr>().is_ok()) {
            break;
        }
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let range = match (first.parse::<u32>(), last.parse::<u32>()) {
                (Ok(start), Ok(end)) if start <= end && first.len() <= 10 => {
                    start as usize..end as usize + 1
                }
                _ => return Err("give rising ranges of numbers, as in n[1-4,07]"),
            };
            if (numbers.len() + range.len()).saturating_mul(names.len()) > room {
                return Err(TOO_MANY);
            }
            numbers.extend(range.map(|number| format!("{number:0width$}", width = first.len())));
        }
        if names[0].len() + before.len() + after.find('[').unwrap_or(after.len()) > 512 {
            return Err("a host's name has at most 255 bytes");
        }
        let longer = |name| numbers.iter().map(move |number| format!("{name}{before}{number}"));
        (names, item) = (names.iter().flat_map(longer).collect(), after);
    }
    if names.len() > room || names.len() > 1 && item.len() > 512 {
        return Err(TOO_MANY);
    }
    Ok(names.into_iter().map(|name| name + item).collect())
}
