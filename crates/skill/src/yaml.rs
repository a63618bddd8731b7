//! YAML parsing with limits, for frontmatter and policies.

use std::collections::HashSet;

use serde::de::DeserializeOwned;

use skillcage_base::without_position;

const MAX_BYTES: usize = 256 << 10;
/// Counted in all, since the text is not yet parsed and a quoted `]` closes nothing.
const MAX_BRACKETS: usize = 2048;
const MAX_BYTES_WITH_ALIASES: usize = 16 << 10;
const MAX_ALIASES: usize = 16;

/// Why a YAML text cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct YamlError {
    /// Counted from 1, within the text that was parsed.
    pub line: usize,
    /// The cause.
    pub message: String,
}

/// Parses `text`, refusing first the shapes whose cost is not linear.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, YamlError> {
    check_limits(text)?;
    serde_yaml::from_str(text).map_err(|error| {
        let line = error.location().map_or(1, |location| location.line());
        let has_tab = error
            .location()
            .is_some_and(|location| text.as_bytes().get(location.index()) == Some(&b'\t'));
        let message = match has_tab {
            true => "is indented with a tab, which YAML does not allow; use spaces".into(),
            false => without_position(&error.to_string()),
        };
        YamlError { line, message }
    })
}

pub(crate) fn check_limits(text: &str) -> Result<(), YamlError> {
    if text.len() > MAX_BYTES {
        return Err(YamlError {
            line: 1,
            message: "the YAML is larger than the limit of 256 KiB".into(),
        });
    }
    let mut anchors = HashSet::new();
    let (mut brackets, mut aliases, mut line) = (0, 0, 1);
    for (at, byte) in text.bytes().enumerate() {
        let name = || {
            text[at + 1..].split(|c: char| !(c.is_ascii_alphanumeric() || "_-".contains(c))).next()
        };
        match byte {
            b'\n' => line += 1,
            b'[' | b'{' => brackets += 1,
            b'&' => anchors.extend(name().filter(|name| !name.is_empty())),
            b'*' if name().is_some_and(|name| anchors.contains(name)) => aliases += 1,
            _ => {}
        }
        if aliases > 0 && text.len() > MAX_BYTES_WITH_ALIASES {
            return Err(YamlError {
                line,
                message: "YAML with aliases is larger than the limit of 16 KiB".into(),
            });
        }
        if brackets > MAX_BRACKETS {
            return Err(YamlError {
                line,
                message: format!("more brackets than the limit of {MAX_BRACKETS}"),
            });
        }
        if aliases > MAX_ALIASES {
            return Err(YamlError {
                line,
                message: format!("more YAML aliases than the limit of {MAX_ALIASES}"),
            });
        }
    }
    Ok(())
}
