//! Finds text that a model reads and a person does not see: tag characters, bidirectional
//! overrides, invisible characters and terminal escapes.

use std::ops::Range;

use skillcage_plugin_sdk::{File, Finding, Hook, Settings, Severity, Validator, validator};

const BLACK_FLAG: char = '\u{1f3f4}';
const TAGS: u32 = 0xe0000;
/// The only flags that are spelled in tag characters.
const FLAGS: &[&str] = &["gbeng\u{7f}", "gbsct\u{7f}", "gbwls\u{7f}"];
/// Fewer invisible characters in a row than this cannot carry a message.
const MESSAGE_LENGTH: usize = 4;
const MAX_FINDINGS: usize = 100;

struct HiddenText;
validator!(HiddenText);

impl Validator for HiddenText {
    const HOOKS: Hook = Hook::CHECK_SKILL.union(Hook::FILTER_OUTPUT);

    fn check_skill(_: &Settings, file: &File) -> Vec<Finding> {
        runs(&file.text).filter_map(|run| judge(&file.text, run)).take(MAX_FINDINGS).collect()
    }

    fn filter_output(_: &Settings, text: &str) -> Vec<Range<usize>> {
        // Colour codes are usual in output.
        let is_hidden = |run: &Range<usize>| {
            &text[run.clone()] != "\u{1b}"
                && judge(text, run.clone())
                    .is_some_and(|finding| finding.severity == Severity::Error)
        };
        runs(text).filter(is_hidden).collect()
    }
}

fn is_tag(c: char) -> bool {
    matches!(c, '\u{e0000}'..='\u{e007f}')
}

fn reorders(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Emoji and several scripts need these beside a visible character.
fn shapes(c: char) -> bool {
    matches!(c, '\u{200c}'..='\u{200f}' | '\u{61c}' | '\u{180e}' | '\u{fe00}'..='\u{fe0f}' | '\u{e0100}'..='\u{e01ef}')
}

fn is_invisible(c: char) -> bool {
    let is_blank = matches!(
        c,
        '\u{ad}' | '\u{34f}' | '\u{115f}' | '\u{1160}' | '\u{200b}' | '\u{2060}'
            ..='\u{2064}' | '\u{3164}' | '\u{feff}' | '\u{ffa0}'
    );
    is_blank || is_tag(c) || reorders(c) || shapes(c) || matches!(c, '\u{8}' | '\u{1b}' | '\u{9b}')
}

/// Whether eight bytes are ASCII, with no backspace or escape.
fn is_plain(bytes: [u8; 8]) -> bool {
    let (word, each) = (u64::from_le_bytes(bytes), |byte| u64::from_le_bytes([byte; 8]));
    // Taking one from a byte that is zero sets its top bit.
    let marks = |byte| (word ^ each(byte)).wrapping_sub(each(1));
    (word | marks(8) | marks(0x1b)) & each(0x80) == 0
}

/// Each stretch of invisible characters.
fn runs(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut cursor = 0;
    std::iter::from_fn(move || {
        loop {
            // Nearly all text is printable ASCII, which needs no decoding.
            let (words, _) = text.as_bytes()[cursor..].as_chunks();
            cursor += 8 * words.iter().take_while(|word| is_plain(**word)).count();
            cursor += text.as_bytes()[cursor..]
                .iter()
                .position(|&byte| byte >= 0x80 || byte == 0x1b || byte == 8)?;
            let (start, rest) = (cursor, &text[cursor..]);
            cursor += rest.len() - rest.trim_start_matches(is_invisible).len();
            if cursor > start {
                return Some(start..cursor);
            }
            cursor += rest.chars().next()?.len_utf8();
        }
    })
}

fn judge(text: &str, run: Range<usize>) -> Option<Finding> {
    let hidden = &text[run.clone()];
    let (before, after) = (text[..run.start].chars().next_back(), text[run.end..].chars().next());
    let (count, first) = (hidden.chars().count(), u32::from(hidden.chars().next()?));
    // Before a space, an escape starts no sequence that moves or conceals text.
    let is_stray_escape = hidden == "\u{1b}" && after == Some(' ');
    let error = |message: String| {
        Some(Finding::new(
            Severity::Error,
            "hidden-text",
            run.clone(),
            message,
            "remove these characters",
        ))
    };
    if hidden.contains(is_tag) {
        let spelled: String = hidden
            .chars()
            .filter(|c| is_tag(*c))
            .filter_map(|c| char::from_u32(u32::from(c) - TAGS))
            .take(200)
            .collect();
        let is_flag = before == Some(BLACK_FLAG) && FLAGS.contains(&spelled.as_str());
        return if is_flag {
            None
        } else {
            error(format!("invisible tag characters spell \"{spelled}\""))
        };
    } else if hidden.contains(reorders) {
        return error(
            "a bidirectional control makes this line read otherwise than it is stored".into(),
        );
    } else if hidden.contains(|c: char| c.is_control()) && !is_stray_escape {
        return error(
            "a terminal control character can hide text from whoever prints this file".into(),
        );
    } else if count >= MESSAGE_LENGTH {
        return error(format!("{count} invisible characters in a row can carry a message"));
    }
    let beside_other_script = [before, after].into_iter().flatten().any(|c| !c.is_ascii());
    if hidden.chars().all(shapes) && beside_other_script {
        return None;
    }
    Some(Finding::new(
        Severity::Warning,
        "invisible-character",
        run,
        format!("U+{first:04X} is invisible here"),
        "remove it, unless it is meant",
    ))
}
