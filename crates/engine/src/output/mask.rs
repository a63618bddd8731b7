//! Masks well-known token shapes, private keys and passwords in URLs, in a stream.

use skillcage_token_shapes::{SHAPES, could_open};
use std::collections::BTreeSet;

/// A match is decided within this many bytes, so that no more is ever held back.
const WINDOW: usize = 8192;
const KEY_HEADER_END: &[u8] = b"PRIVATE KEY";
/// A key's lines are this long or longer, but for the last.
const KEY_RUN: usize = 16;
/// The first is, too. A name in source code is shorter.
const FIRST_KEY_RUN: usize = 24;
/// After this many bytes without such a line, a key's header was only a mention.
const KEY_PATIENCE: usize = 256;

const PLACEHOLDER_PASSWORDS: &[&str] = &["pass", "password", "pwd"];

/// Whether more bytes could change what is found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    Partial,
    Whole,
}

enum SecretMatch {
    Nothing,
    /// Whether this is a secret depends on what comes next.
    Undecided,
    /// So many bytes to pass on, then so many to mask.
    Secret {
        kept: usize,
        masked_bytes: usize,
        kind: &'static str,
    },
    Plain(usize),
}

/// Gives the same bytes however its input is cut into pieces.
#[derive(Debug, Default)]
pub struct Masker {
    held: Vec<u8>,
    /// The last bytes passed on, which tell whether a word starts.
    before: [u8; 3],
    /// Within a private key: how many more bytes may pass without a line of it.
    key_patience: usize,
    /// Whether a line of that key has come.
    is_in_key_body: bool,
    /// How many bytes have gone before `held`.
    position: usize,
    /// No JSON Web Token starts before this position. It keeps the search linear.
    no_web_token_until: usize,
    masked: BTreeSet<&'static str>,
}

/// Masks a whole text.
pub fn mask(text: &str) -> String {
    let mut masker = Masker::default();
    String::from_utf8_lossy(&[masker.push(text.as_bytes()), masker.finish()].concat()).into_owned()
}

impl Masker {
    /// What is safe to pass on so far. Only what may be the start of a secret is held back.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        self.drain(Rest::Partial)
    }

    /// The kinds of secret that it has masked so far.
    pub fn masked(&self) -> &BTreeSet<&'static str> {
        &self.masked
    }

    /// Gives what was still held back, at the end of the stream.
    pub fn finish(&mut self) -> Vec<u8> {
        self.drain(Rest::Whole)
    }

    fn drain(&mut self, held_is: Rest) -> Vec<u8> {
        let input = std::mem::take(&mut self.held);
        let mut output = Vec::with_capacity(input.len());
        let (mut at, mut passed) = (0, 0);
        let earlier = self.before;
        let before = |at: usize| {
            std::array::from_fn::<_, 3, _>(|index| {
                (at + index).checked_sub(3).map_or_else(|| earlier[at + index], |at| input[at])
            })
        };
        while at < input.len() {
            let byte = input[at];
            let is_inside_word = at > 2
                && byte.is_ascii_alphabetic()
                && input[at - 1].is_ascii_alphabetic()
                && input[at - 2].is_ascii_alphabetic()
                && input[at - 3] != b'%';
            if self.key_patience == 0 && (!could_open(&input[at..]) || is_inside_word) {
                at += 1;
                continue;
            }
            let rest = &input[at..input.len().min(at + WINDOW)];
            let is_web_token = rest.starts_with(b"eyJ") && self.key_patience == 0;
            if is_web_token && self.position + at < self.no_web_token_until {
                at += 1;
                continue;
            }
            let rest_is = if rest.len() == WINDOW { Rest::Whole } else { held_is };
            let found = match self.outside_key(rest, before(at), rest_is) {
                SecretMatch::Nothing if self.key_patience > 0 => self.in_key(rest, rest_is),
                found => found,
            };
            if is_web_token && matches!(found, SecretMatch::Nothing) && starts_word(before(at)) {
                let run = rest
                    .iter()
                    .take_while(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(byte));
                self.no_web_token_until = self.position + at + run.count().min(WINDOW / 2);
            }
            match found {
                SecretMatch::Nothing => at += 1,
                SecretMatch::Plain(length) => at += length,
                SecretMatch::Undecided => break,
                SecretMatch::Secret { kept, masked_bytes, kind } => {
                    output.extend_from_slice(&input[passed..at + kept]);
                    output.extend_from_slice(format!("[masked {kind}]").as_bytes());
                    self.masked.insert(kind);
                    at += kept + masked_bytes;
                    passed = at;
                }
            }
        }
        output.extend_from_slice(&input[passed..at]);
        self.before = before(at);
        self.position += at;
        self.held = input[at..].to_vec();
        output
    }

    fn outside_key(&mut self, rest: &[u8], before: [u8; 3], rest_is: Rest) -> SecretMatch {
        match rest[0] {
            b':' => url_password(rest, rest_is),
            b'-' => after_prefix(
                rest,
                "-----BEGIN ",
                |byte| byte.is_ascii_uppercase() || byte == b' ',
                rest_is,
                |label| {
                    self.is_in_key_body = false;
                    self.key_patience =
                        if label.windows(KEY_HEADER_END.len()).any(|part| part == KEY_HEADER_END) {
                            KEY_PATIENCE
                        } else {
                            0
                        };
                    SecretMatch::Plain("-----BEGIN ".len() + label.len())
                },
            ),
            _ if starts_word(before) => token(rest, rest_is),
            _ => SecretMatch::Nothing,
        }
    }

    /// Keys come with diff marks, line numbers or `\n` between their lines, so each run is masked.
    fn in_key(&mut self, rest: &[u8], rest_is: Rest) -> SecretMatch {
        // An escape stays whole, or JSON would break. `\/` is a part of the line.
        match rest {
            [b'\\'] if rest_is == Rest::Partial => return SecretMatch::Undecided,
            [b'\\', b'u', ..] if rest.len() < 6 && rest_is == Rest::Partial => {
                return SecretMatch::Undecided;
            }
            [b'\\', b'u', _, _, _, _, ..] => return SecretMatch::Plain(6),
            [b'\\', _, ..] => return SecretMatch::Plain(2),
            _ => {}
        }
        let run = rest
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
            .count();
        if run == rest.len() && rest_is == Rest::Partial {
            return SecretMatch::Undecided;
        }
        let is_line = match self.is_in_key_body {
            true => run >= KEY_RUN || (run >= 4 && rest[run - 1] == b'='),
            false => run >= FIRST_KEY_RUN && !is_identifier(&rest[..run]),
        };
        if is_line {
            self.is_in_key_body = true;
            self.key_patience = KEY_PATIENCE;
            return SecretMatch::Secret { kept: 0, masked_bytes: run, kind: "private key" };
        }
        self.key_patience = if &rest[..run] == b"END" { 0 } else { self.key_patience - 1 };
        SecretMatch::Nothing
    }
}

/// Letters in long lower-case words, as in `UnsupportedAlgorithmException`.
fn is_identifier(run: &[u8]) -> bool {
    run.iter().all(u8::is_ascii_alphabetic)
        && run.iter().filter(|byte| byte.is_ascii_uppercase()).count() * 4 < run.len()
}

/// A word also starts after `\n` in JSON, `%3D` in a URL and `[1m` in coloured text.
fn starts_word(before: [u8; 3]) -> bool {
    !before[2].is_ascii_alphanumeric()
        || b"\\[".contains(&before[1])
        || before[0] == b'%'
        || (before[2] == b'm' && !before[1].is_ascii_alphabetic())
}

/// Whether `user:password@host` holds a password, and is not a template, a list or an image's digest.
fn is_password(user: &[u8], password: &[u8], host: &[u8]) -> bool {
    let is_placeholder =
        matches!(password, [b'$' | b'[', ..] | [b'%', b's' | b'v' | b'd'] | [b'%', .., b'%'])
            || password.iter().all(|byte| b"*.xX".contains(byte))
            || PLACEHOLDER_PASSWORDS
                .iter()
                .any(|word| password.eq_ignore_ascii_case(word.as_bytes()));
    let after_port = password.iter().find(|byte| !byte.is_ascii_digit());
    let is_list = user.contains(&b',')
        || (password[0].is_ascii_digit() && matches!(after_port, Some(b',' | b'?' | b'#')));
    !is_placeholder && !is_list && user != password && !host.starts_with(b"sha256:")
}

fn after_prefix(
    rest: &[u8],
    prefix: &str,
    belongs: impl Fn(u8) -> bool,
    rest_is: Rest,
    judge: impl FnOnce(&[u8]) -> SecretMatch,
) -> SecretMatch {
    let Some(after) = rest.strip_prefix(prefix.as_bytes()) else {
        return if rest_is == Rest::Partial && prefix.as_bytes().starts_with(rest) {
            SecretMatch::Undecided
        } else {
            SecretMatch::Nothing
        };
    };
    let length = after.iter().take_while(|&&byte| belongs(byte)).count();
    if length == after.len() && rest_is == Rest::Partial {
        SecretMatch::Undecided
    } else {
        judge(&after[..length])
    }
}

fn token(rest: &[u8], rest_is: Rest) -> SecretMatch {
    let candidates =
        SHAPES.iter().flat_map(|shape| shape.prefixes.iter().map(move |prefix| (shape, *prefix)));
    let mut found =
        candidates.filter(|(_, prefix)| prefix.as_bytes()[0] == rest[0]).map(|(shape, prefix)| {
            after_prefix(
                rest,
                prefix,
                |byte| shape.takes(byte),
                rest_is,
                |body| {
                    let body = body.strip_suffix(b".").unwrap_or(body);
                    match shape.fits(body) {
                        true => SecretMatch::Secret {
                            kept: 0,
                            masked_bytes: prefix.len() + body.len(),
                            kind: shape.kind,
                        },
                        false => SecretMatch::Nothing,
                    }
                },
            )
        });
    found.find(|found| !matches!(found, SecretMatch::Nothing)).unwrap_or(SecretMatch::Nothing)
}

fn url_password(rest: &[u8], rest_is: Rest) -> SecretMatch {
    after_prefix(
        rest,
        "://",
        // What could be shell code stays visible, or a mask would hide it from a reviewer.
        |byte| byte > b' ' && !b"/\"'<>`;|(){}\\".contains(&byte),
        rest_is,
        |authority| {
            let user_end = authority.iter().position(|&byte| byte == b':');
            let runs_on = authority.iter().filter(|&&byte| byte == b'&').count() > 1;
            match user_end.zip(authority.iter().rposition(|&byte| byte == b'@')).filter(
                |&(colon, at)| {
                    !runs_on
                        && colon + 1 < at
                        && is_password(
                            &authority[..colon],
                            &authority[colon + 1..at],
                            &authority[at + 1..],
                        )
                },
            ) {
                Some((colon, at))
                    if !SHAPES
                        .iter()
                        .flat_map(|shape| shape.prefixes)
                        .any(|prefix| authority.starts_with(prefix.as_bytes())) =>
                {
                    SecretMatch::Secret {
                        kept: "://".len() + colon + 1,
                        masked_bytes: at - colon - 1,
                        kind: "password",
                    }
                }
                // The token is the user name here.
                Some((_, at)) => {
                    SecretMatch::Secret { kept: "://".len(), masked_bytes: at, kind: "credentials" }
                }
                _ => SecretMatch::Nothing,
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn sample() -> String {
        let body = "a1B2".repeat(9);
        let key = ["PRIVATE", "KEY"].join(" ");
        format!(
            "t=ghp_{body}, https://me:p@ss@host/x \\nAKIA{}\n-----BEGIN {key}-----\n+{body}\n+AB==\n-----END {key}-----\n{body}",
            "Z9".repeat(8)
        )
    }

    #[test]
    fn names_the_kind_and_keeps_the_rest() {
        let masked = mask(&sample()).replace("PRIVATE ", "");
        let expected = "t=[masked GitHub token], https://me:[masked password]@host/x \\n[masked AWS access key]\n-----BEGIN KEY-----\n\
                        [masked private key]\n[masked private key]\n-----END KEY-----\n";
        assert_eq!(masked, expected.to_owned() + &"a1B2".repeat(9));
    }

    #[test]
    fn leaves_look_alikes_alone() {
        for text in [
            "task-0123456789abcdef0123456789abcdef01",
            "http://host:8080/a@b",
            "git@host:a/b",
            "ghp_short",
            "docker://alpine:3.19@sha256:c5b1",
            "http://localhost:3000,alice@example.com,admin",
            "https://example.com,2024-01-01T10:00:00,bob@example.com",
            "postgres://$PGUSER:$PGPASSWORD@localhost",
            "postgresql://%s:%s@%s",
            "postgres://postgres:postgres@db/app",
            concat!(
                "if t.startswith('-----BEGIN PRIVATE",
                " KEY-----'):\n  raise UnsupportedAlgorithmException()"
            ),
            "ASIAN_MARKETS_AND_MORE_WORDS",
            "é\0",
        ] {
            assert_eq!(mask(text), text);
        }
    }

    #[test]
    fn colour_codes_and_a_mentioned_header_hide_nothing() {
        let text = format!(
            "-----BEGIN PRIVATE {}----- goes here: db://u:hunter2@h \u{1b}[m\u{1b}[Kghp_{}",
            "KEY",
            "x".repeat(36)
        );
        assert!(
            mask(&text).ends_with("u:[masked password]@h \u{1b}[m\u{1b}[K[masked GitHub token]")
        );
    }

    #[test]
    fn masked_json_stays_json() {
        let (label, line) = (["PRIVATE", "KEY"].join(" "), "a1B2".repeat(9));
        let text = format!(
            r#"{{"k":"-----BEGIN {label}-----\n{line}\r\n{line}\u003d\n-----END {label}-----"}}"#
        );
        let masked: serde_json::Value = serde_json::from_str(&mask(&text)).unwrap();
        assert_eq!(masked["k"].as_str().unwrap().lines().nth(1), Some("[masked private key]"));
    }

    #[test]
    fn a_prompt_is_not_held_back() {
        assert_eq!(Masker::default().push(b"Name? "), b"Name? ");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn cutting_the_stream_changes_nothing(noise in "[sgkx:/@ %\\\\m-]{0,8}", size in 1..40_usize) {
            let text = format!("{noise}{}{noise}sk-{}", sample(), "x".repeat(40));
            let mut masker = Masker::default();
            let mut pieces: Vec<u8> = text.as_bytes().chunks(size).flat_map(|piece| masker.push(piece)).collect();
            pieces.extend(masker.finish());
            prop_assert_eq!(String::from_utf8(pieces).unwrap(), mask(&text));
        }
    }
}
