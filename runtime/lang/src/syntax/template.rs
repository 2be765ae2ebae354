//! Text with references in it, and the values that are made of such text.

use super::Span;

/// Text in which references and secret markers have been found. Quotes, escapes and the common indent of a
/// triple-quoted string are already gone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Template {
    /// The text, with nothing substituted.
    pub text: String,
    /// The text in pieces. No two literal pieces are adjacent, and none is empty.
    pub parts: Vec<Part>,
    /// The source of the text.
    pub span: Span,
}

/// A piece of a [`Template`].
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// Literal text.
    Text(String),
    /// `${NAME.field|filter}`
    Reference(Reference),
    /// `{{secret.NAME}}`
    Secret(Secret),
}

/// A variable, a path into its value, and the filters that follow.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    /// The variable, or the target in `${target.output}`.
    pub root: String,
    /// Field names and list indices.
    pub path: Vec<String>,
    /// Applied from left to right.
    pub filters: Vec<Filter>,
    /// Whether it is spelt `$(NAME)`.
    pub legacy: bool,
    /// The whole reference as written.
    pub text: String,
    /// Its place.
    pub span: Span,
}

/// `|name` or `|name:"argument"`.
#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    /// Which filter.
    pub kind: FilterKind,
    /// The argument, which may hold references of its own.
    pub argument: Option<Template>,
}

/// The filters of the language.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilterKind {
    /// Percent-encodes.
    Url,
    /// Quotes for a POSIX shell.
    Shell,
    /// Prints as JSON.
    Json,
    /// Drops white space at both ends.
    Trim,
    /// Counts elements or characters.
    Length,
    /// Tests for an element or a substring.
    Contains,
    /// Replaces a missing or empty value.
    Fallback,
    /// Prints Unix time as ISO 8601.
    IsoDate,
    /// Keeps the first lines.
    Head,
    /// Keeps the last lines.
    Tail,
    /// Keeps a range of lines.
    Lines,
    /// Takes one field of each element.
    Pluck,
    /// Any other name. Lint refuses it.
    Unknown(String),
}

impl FilterKind {
    /// Each filter with its name.
    pub(crate) const KNOWN: [(&str, Self); 12] = [
        ("url", Self::Url),
        ("shell", Self::Shell),
        ("json", Self::Json),
        ("trim", Self::Trim),
        ("length", Self::Length),
        ("contains", Self::Contains),
        ("fallback", Self::Fallback),
        ("isodate", Self::IsoDate),
        ("head", Self::Head),
        ("tail", Self::Tail),
        ("lines", Self::Lines),
        ("pluck", Self::Pluck),
    ];

    /// The filter of this name.
    pub fn named(name: &str) -> Self {
        let known = Self::KNOWN.into_iter().find(|(known, _)| *known == name);
        known.map_or_else(|| Self::Unknown(name.to_owned()), |(_, kind)| kind)
    }
}

/// A secret marker.
#[derive(Clone, Debug, PartialEq)]
pub struct Secret {
    /// The secret's name; `None` where it is no plain identifier, which lint refuses.
    pub name: Option<String>,
    /// The whole marker as written.
    pub text: String,
    /// Its place.
    pub span: Span,
}

/// An argument, a fallback, the right side of `$set` or `$append`, or the list of a `foreach`.
#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    /// The value as text, whatever its form.
    pub template: Template,
    /// How it was written.
    pub form: Form,
}

/// How a [`Value`] was written, which decides the type of a tool's argument.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    /// In single, double or triple quotes: a string.
    Quoted,
    /// Without quotes: a number, `true`, `false`, `null` or JSON if it reads as one after substitution.
    Bare,
    /// A well-formed JSON array or object. References are substituted inside its strings.
    Json(Json),
}

/// JSON whose strings are templates.
#[derive(Clone, Debug, PartialEq)]
pub enum Json {
    /// A number, a boolean or null.
    Scalar(serde_json::Value),
    /// A string.
    Text(Template),
    /// An array.
    List(Vec<Json>),
    /// An object, in source order.
    Object(Vec<(String, Json)>),
}

impl Template {
    /// The text, if nothing in it is substituted.
    pub fn literal(&self) -> Option<&str> {
        match self.parts.as_slice() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// The references, without those in the arguments of filters.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.parts.iter().filter_map(|part| match part {
            Part::Reference(reference) => Some(reference),
            _ => None,
        })
    }

    /// The place in the source of `part` of the text. Escapes shift the text, so then it is the whole value.
    pub(crate) fn locate(&self, part: Option<Span>) -> Span {
        let is_only_quoted = self.span.range().len() == self.text.len() + 2;
        let start = self.span.start + 1;
        part.filter(|part| is_only_quoted && !part.range().is_empty())
            .map_or(self.span, |part| Span { start: start + part.start, end: start + part.end })
    }

    /// The reference, if the template is that and nothing else.
    pub fn sole_reference(&self) -> Option<&Reference> {
        match self.parts.as_slice() {
            [Part::Reference(reference)] => Some(reference),
            _ => None,
        }
    }
}

impl Part {
    /// Adds the part to `parts`, so that no literal piece is empty or follows another.
    pub(crate) fn push_onto(self, parts: &mut Vec<Self>) {
        match (self, parts.last_mut()) {
            (Self::Text(text), Some(Self::Text(last))) => last.push_str(&text),
            (Self::Text(text), _) if text.is_empty() => {}
            (part, _) => parts.push(part),
        }
    }
}

impl Reference {
    /// The root and the path, joined by dots.
    pub fn dotted(&self) -> String {
        self.path.iter().fold(self.root.clone(), |dotted, field| dotted + "." + field)
    }

    /// Whether one of its filters is of this kind.
    pub fn has_filter(&self, kind: &FilterKind) -> bool {
        self.filters.iter().any(|filter| filter.kind == *kind)
    }
}
