//! The values of variables: JSON's, with the numbers and the key order that skills know from JavaScript.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use indexmap::IndexMap;

use super::EvalError;

/// What each element or field adds to the size of its container, so that small items cannot fill memory.
pub(super) const ITEM_BYTES: usize = 16;

/// What the allocator takes for a text, a list, an object and a field, beyond what [`Value::size`] counts.
const TEXT_OVERHEAD: usize = 72;
const LIST_OVERHEAD: usize = 80;
const OBJECT_OVERHEAD: usize = 272;
const FIELD_OVERHEAD: usize = 80;

const PREVIEW_PREFIX: &str = "[mechanical:";

/// How large one value may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ValueLimits {
    /// The most that [`Value::size`] may be.
    pub bytes: usize,
    /// The most levels of lists and objects.
    pub nesting: usize,
}

impl Default for ValueLimits {
    fn default() -> Self {
        Self { bytes: 16 << 20, nesting: 64 }
    }
}

impl ValueLimits {
    /// Refuses a value that is past a limit. This takes constant time.
    #[inline]
    pub fn check(self, value: &Value) -> Result<(), EvalError> {
        if value.depth() > self.nesting {
            return Err(EvalError::TooDeep(self.nesting));
        }
        self.check_size(value.size())
    }

    /// Refuses `item` if it would take a list of `size` bytes past a limit.
    pub(super) fn check_inside(self, size: usize, item: &Value) -> Result<(), EvalError> {
        if item.depth() >= self.nesting {
            return Err(EvalError::TooDeep(self.nesting));
        }
        self.check_size(size + ITEM_BYTES + item.size())
    }

    /// Refuses a size that is past the limit.
    #[inline]
    pub fn check_size(self, bytes: usize) -> Result<(), EvalError> {
        if bytes > self.bytes { Err(EvalError::TooLarge(self.bytes)) } else { Ok(()) }
    }
}

/// A value. Cloning one copies no contents.
#[derive(Clone, Debug)]
pub enum Value {
    /// `null`
    Null,
    /// `true` or `false`
    Bool(bool),
    /// A finite number.
    Number(f64),
    /// A whole number that a float would round, such as an order's. It computes and prints as that float, and
    /// keeps its digits for [`Self::text_as_given`] and for `==`.
    Long(Arc<i128>),
    /// A string.
    Text(Arc<String>),
    /// A list.
    List(Arc<Measured<Vec<Value>>>),
    /// An object.
    Object(Arc<Measured<IndexMap<String, Value>>>),
    /// Stands for a result in a preview. It prints as its label, and has every field.
    Placeholder(Arc<String>),
}

/// A container that knows its size and depth, so that limits cost nothing to check.
#[derive(Clone, Debug)]
pub struct Measured<T> {
    pub(super) items: T,
    size: usize,
    overhead: usize,
    depth: usize,
    /// The text that it was read from, for as long as it is unchanged.
    spelling: Option<Box<str>>,
}

impl<T> Measured<T> {
    fn empty(items: T, overhead: usize) -> Self {
        Self { items, size: 0, overhead, depth: 1, spelling: None }
    }

    fn count(&mut self, key: &str, item: &Value) {
        self.size += ITEM_BYTES + key.len() + item.size();
        self.overhead += item.overhead() + if matches!(item, Value::Text(_)) { TEXT_OVERHEAD } else { 0 };
        self.depth = self.depth.max(item.depth() + 1);
    }
}

impl Measured<Vec<Value>> {
    pub(super) fn push(&mut self, item: Value) {
        self.count("", &item);
        self.items.push(item);
        self.spelling = None;
    }
}

impl Value {
    /// A list of `items`.
    pub fn list(items: impl IntoIterator<Item = Self>) -> Self {
        let mut items: Vec<_> = items.into_iter().collect();
        items.shrink_to_fit();
        let mut list = Measured::empty(Vec::new(), LIST_OVERHEAD);
        items.iter().for_each(|item| list.count("", item));
        list.items = items;
        Self::List(Arc::new(list))
    }

    /// Makes a list remember the text that spelt it.
    pub(super) fn spelt(mut self, text: &str) -> Self {
        if let Self::List(list) = &mut self {
            let list = Arc::make_mut(list);
            (list.size, list.spelling) = (list.size.max(text.len()), Some(text.into()));
        }
        self
    }

    /// A whole number, with all of its digits.
    pub(super) fn whole_number(number: i128) -> Self {
        let is_exact = number.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS;
        if is_exact { Self::Number(number as f64) } else { Self::Long(Arc::new(number)) }
    }

    /// The number that `text` spells, if it spells one.
    pub(crate) fn from_numeral(text: &str) -> Option<Self> {
        text.parse().ok().map(Self::whole_number).or_else(|| super::literal::number(text).map(Self::Number))
    }

    /// An object. Keys that are whole numbers come first, in order; a repeated key keeps its last value.
    pub fn object(fields: impl IntoIterator<Item = (String, Self)>) -> Self {
        let mut fields: IndexMap<_, _> = fields.into_iter().collect();
        if fields.keys().any(|key| index(key).is_some()) {
            fields.sort_by_cached_key(|key, _| index(key).unwrap_or(u32::MAX));
        }
        let mut object = Measured::empty(IndexMap::new(), OBJECT_OVERHEAD + fields.len() * FIELD_OVERHEAD);
        fields.iter().for_each(|(key, item)| object.count(key, item));
        object.items = fields;
        Self::Object(Arc::new(object))
    }

    /// The bytes that the value counts for against limits: those of its text and keys, and 16 for each item.
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::Long(_) => 0,
            Self::Text(text) | Self::Placeholder(text) => text.len(),
            Self::List(list) => list.size,
            Self::Object(object) => object.size,
        }
    }

    /// About how much memory a list or an object takes beyond its [size](Self::size). For small items that is most of it.
    #[inline(always)]
    pub fn overhead(&self) -> usize {
        match self {
            Self::List(list) => list.overhead,
            Self::Object(object) => object.overhead,
            _ => 0,
        }
    }

    #[inline]
    fn depth(&self) -> usize {
        match self {
            Self::List(list) => list.depth,
            Self::Object(object) => object.depth,
            _ => 0,
        }
    }

    /// The elements, if this is a list.
    #[inline]
    pub fn as_list(&self) -> Option<&[Self]> {
        match self {
            Self::List(list) => Some(&list.items),
            _ => None,
        }
    }

    /// The fields, if this is an object.
    pub fn as_object(&self) -> Option<&IndexMap<String, Self>> {
        match self {
            Self::Object(object) => Some(&object.items),
            _ => None,
        }
    }

    /// What lies at the end of a path of field names and list indices. A list also has a `length`.
    #[inline]
    pub fn descend(&self, path: &[String]) -> Option<Cow<'_, Self>> {
        if path.is_empty() { Some(Cow::Borrowed(self)) } else { self.follow(path) }
    }

    fn follow(&self, path: &[String]) -> Option<Cow<'_, Self>> {
        let mut value = self;
        for (step, field) in path.iter().enumerate() {
            value = match value {
                Self::Object(object) => object.items.get(field)?,
                Self::List(list) if field == "length" && step + 1 == path.len() => {
                    return Some(Cow::Owned(Self::Number(list.items.len() as f64)));
                }
                Self::List(list) => list.items.get(index(field)? as usize)?,
                Self::Placeholder(label) => {
                    let label = format!("{label}.{}", path[step..].join("."));
                    return Some(Cow::Owned(Self::Placeholder(Arc::new(label))));
                }
                _ => return None,
            };
        }
        Some(Cow::Borrowed(value))
    }

    /// The value as a substitution prints it: a string as it is, and anything else as JSON.
    #[inline]
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) | Self::Placeholder(text) => Cow::Borrowed(text),
            Self::List(_) | Self::Object(_) => Cow::Owned(super::json::print(self)),
            scalar => {
                let mut text = String::new();
                scalar.print(&mut text);
                Cow::Owned(text)
            }
        }
    }

    /// The value as it came into the run. This differs from [`Self::text`] for an input such as `[1, 2]`, which
    /// is bound as a list, and for a [`Self::Long`].
    pub fn text_as_given(&self) -> Cow<'_, str> {
        match self {
            Self::List(list) if let Some(spelling) = &list.spelling => Cow::Borrowed(spelling),
            Self::Long(number) => Cow::Owned(number.to_string()),
            _ => self.text(),
        }
    }

    /// Appends [`Self::text`] to `out`.
    #[inline]
    pub(super) fn print(&self, out: &mut String) {
        match self {
            Self::Text(text) => out.push_str(text),
            Self::Null => out.push_str("null"),
            Self::Bool(flag) => out.push_str(if *flag { "true" } else { "false" }),
            Self::Number(number) => match whole(*number) {
                Some(whole) => write!(out, "{whole}").expect("a string takes any write"),
                None => out.push_str(ryu_js::Buffer::new().format(*number)),
            },
            Self::Long(number) => out.push_str(ryu_js::Buffer::new().format(**number as f64)),
            other => out.push_str(&other.text()),
        }
    }

    /// The number that the value is or spells. Blank text spells none.
    #[inline]
    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Long(number) => Some(**number as f64),
            Self::Text(text) => super::literal::number(text),
            _ => None,
        }
    }

    /// Whether the two are the same number, or `None` if one is none. Long serial numbers differ by any digit.
    pub(crate) fn is_same_number(&self, other: &Self) -> Option<bool> {
        let digits = |value: &Self| match value {
            Self::Long(number) => Some(**number),
            Self::Text(text) => super::literal::trim(text).parse().ok(),
            _ => None,
        };
        Some(self.number()? == other.number()? && digits(self).zip(digits(other)).is_none_or(|(a, b)| a == b))
    }

    /// Whether a fallback stands in for this value: it is null, blank text or an empty list.
    pub fn is_empty(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Text(text) => super::literal::trim(text).is_empty(),
            Self::List(list) => list.items.is_empty(),
            _ => false,
        }
    }

    /// The text that a preview binds for a program's output or a file's content.
    pub fn preview(what: &str) -> Self {
        format!("{PREVIEW_PREFIX} would {what}]").into()
    }

    /// Whether a preview bound this in place of a result.
    pub(super) fn stands_for_a_result(&self) -> bool {
        matches!(self, Self::Placeholder(_))
            || matches!(self, Self::Text(text) if text.starts_with(PREVIEW_PREFIX))
    }

    /// Whether `if` takes this value for true.
    pub(super) fn is_truthy(&self) -> bool {
        match self {
            Self::Null => false,
            Self::Bool(flag) => *flag,
            Self::Number(number) => *number != 0.0,
            Self::Text(text) => !matches!(text.as_str(), "" | "false" | "0"),
            Self::List(list) => !list.items.is_empty(),
            Self::Long(_) | Self::Object(_) | Self::Placeholder(_) => true,
        }
    }
}

/// How a value was spelt makes no difference.
impl PartialEq for Value {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Null, Self::Null) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Number(_) | Self::Long(_), Self::Number(_) | Self::Long(_)) => {
                self.number() == other.number()
            }
            (Self::Text(a), Self::Text(b)) | (Self::Placeholder(a), Self::Placeholder(b)) => a == b,
            (Self::List(a), Self::List(b)) => a.items == b.items,
            (Self::Object(a), Self::Object(b)) => a.items == b.items,
            _ => false,
        }
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(Arc::new(text))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

/// The number as an integer, if it is one that a float holds exactly.
pub(super) fn whole(number: f64) -> Option<i64> {
    let whole = number as i64;
    (whole as f64 == number && whole.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then_some(whole)
}

/// The list index that `key` spells, with no sign and no leading zero.
fn index(key: &str) -> Option<u32> {
    let canonical = key == "0" || key.starts_with(|first| matches!(first, '1'..='9'));
    canonical.then(|| key.parse().ok().filter(|&index| index < u32::MAX))?
}
