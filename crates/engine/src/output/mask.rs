//! Masks well-known token shapes, private keys and passwords in URLs, in a stream.

use skillcage_token_shapes::{SHAPES, could_open};

/// A match is decided within this many bytes, so that no more is ever held back.
const WINDOW: usize = 8192;
const KEY_HEADER_END: &[u8] = b"PRIVATE KEY";
/// A key's lines are this long or longer, but for the last.
const KEY_RUN: usize = 16;
/// After this many bytes without such a line, a key's header was only a mention.
const KEY_PATIENCE: usize = 256;

/// Whether more bytes could change what is found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rest {
    Partial,
    Whole,
}

enum Found {
    Nothing,
    /// It depends on what comes next.
    Undecided,
    /// So many bytes to pass on, then so many to mask.
    Secret {
        kept: usize,
        hidden: usize,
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

    /// The rest.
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
            let rest_is = if rest.len() == WINDOW { Rest::Whole } else { held_is };
            let found = match self.outside_key(rest, before(at), rest_is) {
                Found::Nothing if self.key_patience > 0 => self.in_key(rest, rest_is),
                found => found,
            };
            match found {
                Found::Nothing => at += 1,
                Found::Plain(length) => at += length,
                Found::Undecided => break,
                Found::Secret { kept, hidden, kind } => {
                    output.extend_from_slice(&input[passed..at + kept]);
                    output.extend_from_slice(format!("[masked {kind}]").as_bytes());
                    at += kept + hidden;
                    passed = at;
                }
            }
        }
        output.extend_from_slice(&input[passed..at]);
        self.before = before(at);
        self.held = input[at..].to_vec();
        output
    }

    fn outside_key(&mut self, rest: &[u8], before: [u8; 3], rest_is: Rest) -> Found {
        // A word also starts after `\n` in JSON, `%3D` in a URL and `[1m` in coloured text.
        let starts_word = !before[2].is_ascii_alphanumeric()
            || b"\\[".contains(&before[1])
            || before[0] == b'%'
            || (before[2] == b'm' && !before[1].is_ascii_alphabetic());
        match rest[0] {
            b':' => url_password(rest, rest_is),
            b'-' => after_prefix(
                rest,
                "-----BEGIN ",
                |byte| byte.is_ascii_uppercase() || byte == b' ',
                rest_is,
                |label| {
                    self.key_patience =
                        if label.windows(KEY_HEADER_END.len()).any(|part| part == KEY_HEADER_END) {
                            KEY_PATIENCE
                        } else {
                            0
                        };
                    Found::Plain("-----BEGIN ".len() + label.len())
                },
            ),
            _ if starts_word => token(rest, rest_is),
            _ => Found::Nothing,
        }
    }

    /// Keys come with diff marks, line numbers or `\n` between their lines, so each run is masked.
    fn in_key(&mut self, rest: &[u8], rest_is: Rest) -> Found {
        let run = rest
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(byte))
            .count();
        if run == rest.len() && rest_is == Rest::Partial {
            return Found::Undecided;
        }
        if run >= KEY_RUN || (run >= 4 && rest[run - 1] == b'=') {
            self.key_patience = KEY_PATIENCE;
            return Found::Secret { kept: 0, hidden: run, kind: "private key" };
        }
        self.key_patience = if &rest[..run] == b"END" { 0 } else { self.key_patience - 1 };
        Found::Nothing
    }
}

fn after_prefix(
    rest: &[u8],
    prefix: &str,
    belongs: impl Fn(u8) -> bool,
    rest_is: Rest,
    judge: impl FnOnce(&[u8]) -> Found,
) -> Found {
    let Some(after) = rest.strip_prefix(prefix.as_bytes()) else {
        return if rest_is == Rest::Partial && prefix.as_bytes().starts_with(rest) {
            Found::Undecided
        } else {
            Found::Nothing
        };
    };
    let length = after.iter().take_while(|&&byte| belongs(byte)).count();
    if length == after.len() && rest_is == Rest::Partial {
        Found::Undecided
    } else {
        judge(&after[..length])
    }
}

fn token(rest: &[u8], rest_is: Rest) -> Found {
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
                        true => Found::Secret {
                            kept: 0,
                            hidden: prefix.len() + body.len(),
                            kind: shape.kind,
                        },
                        false => Found::Nothing,
                    }
                },
            )
        });
    found.find(|found| !matches!(found, Found::Nothing)).unwrap_or(Found::Nothing)
}

fn url_password(rest: &[u8], rest_is: Rest) -> Found {
    after_prefix(
        rest,
        "://",
        // What could be shell code stays visible, or a mask would hide it from a reviewer.
        |byte| byte > b' ' && !b"/\"'<>`;|(){}\\".contains(&byte),
        rest_is,
        |authority| {
            let user_end = authority.iter().position(|&byte| byte == b':');
            let runs_on = authority.iter().filter(|&&byte| byte == b'&').count() > 1;
            match user_end
                .zip(authority.iter().rposition(|&byte| byte == b'@'))
                .filter(|_| !runs_on)
            {
                Some((colon, at))
                    if colon + 1 < at
                        && !SHAPES
                            .iter()
                            .flat_map(|shape| shape.prefixes)
                            .any(|prefix| authority.starts_with(prefix.as_bytes())) =>
                {
                    Found::Secret {
                        kept: "://".len() + colon + 1,
                        hidden: at - colon - 1,
                        kind: "password",
                    }
                }
                // The token is the user name here.
                Some((colon, at)) if colon + 1 < at => {
                    Found::Secret { kept: "://".len(), hidden: at, kind: "credentials" }
                }
                _ => Found::Nothing,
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
