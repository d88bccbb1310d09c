//! Sizes, times and rates as people read and type them.

const BINARY: [&str; 4] = ["B", "KiB", "MiB", "GiB"];

/// In the largest unit that divides it.
pub fn bytes(count: usize) -> String {
    let power = (count.trailing_zeros() as usize / 10).min(BINARY.len() - 1);
    format!("{} {}", count >> (10 * power), BINARY[power])
}

/// To two decimals, for JSON.
pub fn round(ns: f64) -> f64 {
    (ns * 100.0).round() / 100.0
}

pub fn time(ns: f64) -> String {
    scaled(ns, &["ns", "µs", "ms", "s"])
}

pub fn rate(bytes_per_second: f64) -> String {
    scaled(bytes_per_second, &["B/s", "kB/s", "MB/s", "GB/s"])
}

/// To three digits, in units that are a thousand times the one before.
fn scaled(value: f64, units: &[&str]) -> String {
    match value {
        999.5.. if units.len() > 1 => scaled(value / 1e3, &units[1..]),
        99.95.. => format!("{value:.0} {}", units[0]),
        9.995.. => format!("{value:.1} {}", units[0]),
        _ => format!("{value:.2} {}", units[0]),
    }
}

/// A number of bytes, with K, M or G for powers of 1,024.
pub fn parse_bytes(text: &str) -> Option<usize> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let power = match unit.trim_start() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 1,
        "m" | "mb" | "mib" => 2,
        "g" | "gb" | "gib" => 3,
        _ => return None,
    };
    digits.parse::<usize>().ok()?.checked_mul(1 << (10 * power))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_have_three_digits_and_a_fitting_unit() {
        let times = [0.5, 9.996, 999.6, 12_345.0, 4e12].map(time);
        assert_eq!(times, ["0.50 ns", "10.0 ns", "1.00 µs", "12.3 µs", "4000 s"]);
        assert_eq!([8, 1536, 3 << 20].map(bytes), ["8 B", "1536 B", "3 MiB"]);
    }

    #[test]
    fn sizes_are_read_as_typed() {
        let sizes = ["8", "4 MiB", "1g", "1.5M", "", "99999999999999G"].map(parse_bytes);
        assert_eq!(sizes, [Some(8), Some(4 << 20), Some(1 << 30), None, None, None]);
    }
}
