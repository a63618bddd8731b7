//! Which clock a helper gets.

/// What code calls to learn the date or the time of day.
const READINGS: &[&str] = &[
    ".now(",
    ".today(",
    ".utcnow(",
    "Date()",
    "new Date;",
    "time.ctime(",
    "time.gmtime()",
    "time.localtime()",
    "time.strftime(",
    "time.time(",
    "time.time_ns(",
    "from time import",
    "uuid1(",
];

/// The wall clock of a helper.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// Always the same time, so that the same input gives the same output.
    Fixed,
    /// The time of day.
    Real,
}

impl Clock {
    /// A fixed clock would give wrong answers to code that reads it, so such code gets the real one unless its author chooses.
    pub(crate) fn for_code<'a>(
        chosen: Option<Self>,
        texts: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        let reads = |text: &str| {
            READINGS.iter().any(|call| text.replace("performance.now(", "").contains(call))
        };
        chosen.unwrap_or(if texts.into_iter().any(reads) { Self::Real } else { Self::Fixed })
    }
}
