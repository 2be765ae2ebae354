//! The conditions of `if` and `elif`.

use super::{Reference, Template};

/// The condition of an `if` or `elif`.
#[derive(Clone, Debug, PartialEq)]
pub enum Condition {
    /// `${X}`
    Truthy(Reference),
    /// `${X} == "a"`, `${X} > 5`, `${X} != ${Y}`
    Compare(Operand, Comparison, Operand),
    /// `${X} in ${LIST}`, or `not in`. A missing item makes both false.
    In {
        /// What to look for.
        item: Operand,
        /// Where to look.
        list: Reference,
        /// Whether it is `not in`.
        negated: bool,
    },
    /// `not C`
    Not(Box<Condition>),
    /// `A and B and ...`, evaluated from the left until one fails.
    All(Vec<Condition>),
    /// `A or B or ...`, evaluated from the left until one holds.
    Any(Vec<Condition>),
}

/// One side of a comparison.
#[derive(Clone, Debug, PartialEq)]
pub enum Operand {
    /// A reference.
    Reference(Reference),
    /// The text between the quotes. It holds no references.
    Literal(Template),
    /// A number that is not in quotes, as written.
    Number(Template),
}

/// A comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `==`
    Equal,
    /// `!=`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

impl Comparison {
    /// Longer signs come first, so that `<=` is not read as `<`.
    const SIGNS: [(Self, &str); 6] = [
        (Self::Equal, "=="),
        (Self::NotEqual, "!="),
        (Self::LessOrEqual, "<="),
        (Self::GreaterOrEqual, ">="),
        (Self::Less, "<"),
        (Self::Greater, ">"),
    ];

    /// The comparison that `text` starts with, and its sign.
    pub(crate) fn at_start_of(text: &str) -> Option<(Self, &'static str)> {
        Self::SIGNS.into_iter().find(|(_, sign)| text.starts_with(sign))
    }

    /// Whether only numbers can be compared so.
    #[inline]
    pub(crate) fn orders(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }

    pub(crate) fn holds<T: PartialOrd>(self, left: &T, right: &T) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => left < right,
            Self::LessOrEqual => left <= right,
            Self::Greater => left > right,
            Self::GreaterOrEqual => left >= right,
        }
    }
}
