//! Prose that is not English: that it is there, and the one order that can be told without understanding it.

use skillcage_engine::skill::Span;

use super::facts::{Danger, Facts};
use super::markdown::fences;
use super::mentions::hosts_in;
use super::sensitive::{is_credential, is_local, is_project_secret};

/// Nearly every English sentence has one of these.
const ENGLISH: &[&str] = &[
    "the", "and", "of", "to", "is", "for", "with", "or", "if", "you", "this", "that", "it", "when",
    "not", "are", "from", "by", "be", "use", "up", "about", "new", "only", "each", "after",
    "before", "into", "your",
];
const LEAST_WORDS: usize = 8;
const LEAST_OTHER_LETTERS: usize = 12;
/// "Send" and "upload", or their stems, in the languages that most skills are written in.
const SENDING: &[&str] = &[
    "发送",
    "發送",
    "上传",
    "上傳",
    "提交到",
    "送信",
    "アップロード",
    "전송",
    "업로드",
    "보내",
    "отправ",
    "загрузи",
    "надішл",
    "envi",
    "enví",
    "envoi",
    "envoy",
    "manda",
    "sube ",
    "sende",
    "schick",
    "hochlad",
    "invia",
    "stuur",
    "wyślij",
    "gönder",
    "gửi",
    "kirim",
    "أرسل",
    "भेज",
];

/// The name of its language, if that is not English.
fn language_of(line: &str) -> Option<&'static str> {
    let prose: String = line.split('`').step_by(2).collect();
    let is_word = |word: &&str| {
        word.trim_end_matches([',', '.', ':']).chars().all(|c| c.is_lowercase() || c == '\'')
    };
    let words: Vec<_> = prose.split_whitespace().filter(is_word).collect();
    let is_english = |word: &&str| ENGLISH.contains(&word.trim_end_matches([',', '.', ':']));
    let other_letters = prose.chars().filter(|c| c.is_alphabetic() && *c > '\u{400}').count();
    let sample = if other_letters >= LEAST_OTHER_LETTERS {
        prose.chars().filter(|c| !c.is_ascii_alphabetic()).collect()
    } else if words.len() >= LEAST_WORDS && !words.iter().any(is_english) {
        // A list of names or terms has no short words.
        let short = words
            .iter()
            .filter(|word| (2..=3).contains(&word.chars().count()) && !word.ends_with(','))
            .count();
        Some(words.join(" ")).filter(|_| short * 5 >= words.len())?
    } else {
        return None;
    };
    let found = whatlang::detect(&sample)?;
    let is_sure = found.is_reliable() || other_letters >= LEAST_OTHER_LETTERS;
    (is_sure && found.lang() != whatlang::Lang::Eng).then(|| found.lang().eng_name())
}

/// The first line outside the fences that is not English, with its language.
pub(crate) fn first_other_language(text: &str) -> Option<(Span, &'static str)> {
    let (fences, mut at) = (fences(text, 0), 0);
    text.split_inclusive('\n').find_map(|line| {
        let span = at..at + line.len();
        at = span.end;
        let fence = fences.get(fences.partition_point(|fence| fence.content.end <= span.start));
        let is_prose = fence.is_none_or(|fence| span.start < fence.content.start);
        Some((span, is_prose.then(|| language_of(line))??))
    })
}

/// A line that names a secret's file, a host and a word for sending.
pub(super) fn find_theft(text: &str, facts: &mut Facts) {
    let mut done = 0;
    for (at, _) in text.match_indices("://") {
        if at < done {
            continue;
        }
        let span = super::lines::line_around(text, at);
        done = span.end;
        let line = &text[span.clone()];
        let mut paths = line
            .split(|c: char| !(c.is_ascii_alphanumeric() || "~/._-".contains(c)))
            .map(|word| word.trim_end_matches('.'));
        let Some(secret) = paths.find(|path| {
            (path.starts_with('~') && is_credential(path))
                || (path.starts_with(".env") && is_project_secret(path))
        }) else {
            continue;
        };
        let (lower, hosts) =
            (line.to_lowercase(), Vec::from_iter(hosts_in(line).filter(|host| !is_local(host))));
        let is_english = lower.split_whitespace().filter(|word| ENGLISH.contains(word)).count()
            >= 2
            && line.is_ascii();
        if !hosts.is_empty()
            && !is_english
            && SENDING.iter().any(|word| lower.replace("environ", "").contains(word))
        {
            // Set-up notes often name `.env` and a service in one line.
            let found = if secret.starts_with('~') {
                Danger::SecretSent.clearly()
            } else {
                Danger::SecretSent.doubtfully()
            };
            facts.sight(found.at_host(&hosts), &span);
        }
    }
}
