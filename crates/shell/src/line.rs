//! A command line made of the author's text and of values that must stay data.

use crate::Span;

/// Stands in the text for a value. The author's text cannot hold it.
pub(crate) const HOLE: char = '\u{1}';

/// Data for a placeholder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Value {
    /// The words that the value becomes outside quotes.
    pub words: Vec<String>,
    /// The text that the value becomes inside quotes.
    pub text: String,
    /// Whether the caller, and not the skill or its location, chose it.
    pub is_argument: bool,
}

impl Value {
    /// One word that the caller did not choose, such as a directory.
    pub fn fixed(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { words: vec![text.clone()], text, is_argument: false }
    }
}

/// Shell text that remembers where in a file each byte came from.
#[derive(Clone, Debug, Default)]
pub struct CommandLine {
    pub(crate) text: String,
    /// The values, each with its position in `text`.
    pub(crate) values: Vec<(usize, Value)>,
    pub(crate) first_control: Option<usize>,
    origins: Vec<Span>,
}

impl CommandLine {
    /// A line without values, whose origin is itself.
    pub fn new(text: &str) -> Self {
        let mut line = Self::default();
        line.push_text(text, 0);
        line
    }

    /// Appends shell text that starts at `origin`. CRLF becomes LF.
    pub fn push_text(&mut self, text: &str, origin: usize) {
        self.text.reserve(text.len());
        self.origins.reserve(text.len());
        for (at, c) in text.char_indices().filter(|&(at, _)| !text[at..].starts_with("\r\n")) {
            if c.is_control() && c != '\n' && c != '\t' {
                self.first_control.get_or_insert(self.text.len());
            }
            self.text.push(c);
            self.origins.resize(self.text.len(), origin + at..origin + at + c.len_utf8());
        }
    }

    /// Appends a value in place of the placeholder at `origin`.
    pub fn push_value(&mut self, value: Value, origin: Span) {
        self.values.push((self.text.len(), value));
        self.text.push(HOLE);
        self.origins.push(origin);
    }

    /// All of the line.
    pub fn span(&self) -> Span {
        0..self.text.len()
    }

    /// Where a stretch of this line came from.
    pub fn origin(&self, span: &Span) -> Span {
        let at =
            |index: usize| self.origins.get(index).or(self.origins.last()).cloned().unwrap_or(0..0);
        at(span.start).start..at(span.end.saturating_sub(1).max(span.start)).end
    }

    /// A stretch as it is spelled, with values pasted in. For reading, never for running.
    pub fn spelled(&self, span: &Span) -> String {
        let mut values = self.values_in(span).map(|value| value.text.as_str());
        let mut parts = self.text.get(span.clone()).unwrap_or_default().split(HOLE);
        let first = parts.next().unwrap_or_default();
        [first]
            .into_iter()
            .chain(parts.flat_map(|part| [values.next().unwrap_or_default(), part]))
            .collect()
    }

    /// Whether the caller chose any value in this stretch.
    pub fn holds_argument(&self, span: &Span) -> bool {
        self.values_in(span).any(|value| value.is_argument)
    }

    fn values_in(&self, span: &Span) -> impl Iterator<Item = &Value> {
        let first = self.values.partition_point(|(at, _)| *at < span.start);
        self.values[first..].iter().take_while(|(at, _)| *at < span.end).map(|(_, value)| value)
    }
}
