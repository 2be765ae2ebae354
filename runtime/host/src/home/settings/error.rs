//! What the operator is told about a setting that cannot be used.

use std::fmt::Display;

/// A fault in the settings or in connectors.json. It stops the start.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}\n  help: {cure}")]
pub struct ConfigError {
    /// The file, line and key, or the variable.
    pub place: String,
    /// What is wrong there.
    pub cause: String,
    /// How to mend it.
    pub cure: String,
}

impl ConfigError {
    /// A fault at `place`.
    pub fn new(place: impl Display, cause: impl Display, cure: impl Display) -> Self {
        Self { place: place.to_string(), cause: cause.to_string(), cure: cure.to_string() }
    }
}

/// The one of `known` that `written` most likely stands for, whatever its case and separators.
pub(crate) fn likely_meant<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LEAST_SIMILARITY: f64 = 0.7;
    let letters = |name: &str| name.to_lowercase().replace(['_', '-', ' '], "");
    // Each comparison takes time in proportion to both lengths, and no name is this long.
    const LONGEST: usize = 128;
    let written = letters(Some(written).filter(|written| written.len() <= LONGEST)?);
    let similarity = |name: &str| match letters(name) {
        // A name without its unit, such as `maxDeadline`.
        name if written.len() * 2 > name.len() && name.starts_with(&written) => 1.0,
        name => strsim::normalized_damerau_levenshtein(&written, &name),
    };
    known
        .into_iter()
        .map(|name| (similarity(name), name))
        .filter(|(score, _)| *score >= LEAST_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}
