//! The type of a message's elements, and which types agree.

use std::{any::type_name, fmt};

use serde::{Deserialize, Serialize};

/// More of a name than this is neither compared nor shown.
const MAX_NAME: usize = 512;

/// A type, as far as ranks that are different programs can compare it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ElementType {
    /// Without module paths.
    name: String,
    size: usize,
    alignment: usize,
}

/// What is left of a type without its arrays.
#[derive(Debug, PartialEq, Eq)]
enum Base<'a> {
    Byte,
    Number { letter: char, size: usize },
    Other { name: &'a str, size: usize },
}

impl ElementType {
    /// That of `T`.
    pub fn of<T>() -> Self {
        let words = type_name::<T>().split_inclusive(|it| "<>[](),; ".contains(it));
        let words = words.filter_map(|word| word.rsplit("::").next());
        let name = words.flat_map(str::chars).take(MAX_NAME).collect();
        Self { name, size: size_of::<T>(), alignment: align_of::<T>() }
    }

    /// Whether elements of one type may be read as the other.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        match (self.base(), other.base()) {
            (Base::Byte, _) | (_, Base::Byte) => true,
            // Fields cannot be seen, so a struct may be made of any number that is aligned like it.
            (Base::Number { size: part, .. }, Base::Other { size: whole, .. })
            | (Base::Other { size: whole, .. }, Base::Number { size: part, .. }) => {
                self.alignment == other.alignment && whole.is_multiple_of(part)
            }
            (ours, theirs) => ours == theirs,
        }
    }

    fn base(&self) -> Base<'_> {
        let (mut name, mut size) = (self.name.as_str(), self.size);
        while let Some((part, count)) = parts(name) {
            (name, size) = (part, size / count.max(1));
        }
        let is_width = |it: &str| it == "size" || it.parse() == Ok(size.saturating_mul(8));
        match (name.chars().next(), name.strip_prefix(['u', 'i', 'f'])) {
            _ if name == "u8" => Base::Byte,
            (Some(letter), Some(width)) if is_width(width) => Base::Number { letter, size },
            _ => Base::Other { name, size },
        }
    }
}

/// The type and the number of the parts of an array or a complex number.
fn parts(name: &str) -> Option<(&str, usize)> {
    if let Some(part) = name.strip_prefix("Complex<") {
        return Some((part.strip_suffix('>')?, 2));
    }
    let (part, count) = name.strip_prefix('[')?.strip_suffix(']')?.rsplit_once("; ")?;
    Some((part, count.parse().ok()?))
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.base() {
            Base::Other { .. } => write!(f, "`{}` of {} bytes", self.name, self.size),
            _ => write!(f, "`{}`", self.name),
        }
    }
}

#[cfg(test)]
#[expect(dead_code, reason = "only the types are compared")]
mod tests {
    use super::ElementType;

    struct Point(f64, f64);
    struct Edge(u64, u64);
    struct Complex<T>(T, T);

    mod elsewhere {
        pub struct Point(f64, f64);
        pub struct Edge(u64, u64, u64);
    }

    fn agree<A, B>() -> bool {
        let (a, b) = (ElementType::of::<A>(), ElementType::of::<B>());
        assert_eq!(a.agrees_with(&b), b.agrees_with(&a));
        a.agrees_with(&b)
    }

    #[test]
    fn numbers_agree_in_kind_and_size() {
        assert!(agree::<[[f64; 3]; 2], f64>() && agree::<Complex<f32>, [f32; 2]>());
        assert_eq!(agree::<usize, u64>(), size_of::<usize>() == 8);
        assert!(!agree::<i64, f64>() && !agree::<i64, u64>() && !agree::<[u32; 2], u64>());
        assert!(!agree::<Complex<f32>, f64>() && !agree::<i8, i16>());
    }

    #[test]
    fn bytes_agree_with_all() {
        assert!(agree::<u8, f64>() && agree::<[u8; 16], Point>());
    }

    #[test]
    fn structs_agree_in_name_and_size() {
        assert!(agree::<[Point; 2], elsewhere::Point>() && agree::<Point, f64>());
        assert!(!agree::<Point, Edge>() && !agree::<Edge, elsewhere::Edge>());
        assert!(!agree::<Point, u16>());
    }
}
