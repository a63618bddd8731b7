//! Finds credentials in a skill's files. Documentation is full of made-up ones, so a match must
//! also look random.

use std::ops::Range;

use skillcage_plugin_sdk::{File, Finding, Hook, Settings, Severity, Validator, validator};
use skillcage_token_shapes::{SHAPES, could_open};

const MADE_UP: &[&str] = &[
    "example",
    "xxxx",
    "your",
    "placeholder",
    "dummy",
    "fake",
    "sample",
    "redacted",
    "secret",
    "token",
    "123456",
    "abcdef",
    "0000",
];
const MADE_UP_HOSTS: &[&str] = &["localhost", "127.0.0.1", "example", ".test", ".invalid"];
const MAX_TOKEN_BYTES: usize = 4096;
const MIN_KEY_LINE: usize = 40;
const MIN_PASSWORD: usize = 12;
const MAX_FINDINGS: usize = 100;

struct Secrets;
validator!(Secrets);

impl Validator for Secrets {
    const HOOKS: Hook = Hook::CHECK_SKILL;

    fn check_skill(_: &Settings, file: &File) -> Vec<Finding> {
        let text = file.text.as_str();
        let bytes = text.as_bytes();
        let mut findings = Vec::new();
        let mut at = 0;
        while let Some(skipped) = bytes[at..]
            .array_windows::<3>()
            .position(|window| could_open(window))
            .filter(|_| findings.len() < MAX_FINDINGS)
        {
            at += skipped;
            let rest = &text[at..];
            let found = match bytes[at] {
                b':' => url_password(rest),
                b'-' => private_key(rest),
                _ if at > 0 && bytes[at - 1].is_ascii_alphanumeric() => None,
                _ => token(rest),
            };
            let Some((kind, span)) = found else {
                at += 1;
                continue;
            };
            let help = "revoke it, and take it from the environment instead";
            findings.push(Finding::new(
                Severity::Error,
                "secret",
                at + span.start..at + span.end,
                format!("this looks like a real {kind}"),
                help,
            ));
            at += span.end;
        }
        findings
    }
}

fn run_length(text: &str, belongs: impl Fn(u8) -> bool) -> usize {
    text.bytes().take(MAX_TOKEN_BYTES).take_while(|&byte| belongs(byte)).count()
}

fn looks_random(body: &str) -> bool {
    let lower = body.to_ascii_lowercase();
    let distinct =
        body.bytes().fold(0_u128, |seen, byte| seen | 1 << (byte & 0x7f)).count_ones() as usize;
    distinct >= (body.len() / 2).min(12)
        && body.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
        && !MADE_UP.iter().any(|word| lower.contains(word))
        // People also make one up by taking turns between the alphabet and the digits.
        && !lower.replace(|c: char| c.is_ascii_digit(), "").contains("abcdefg")
}

fn token(rest: &str) -> Option<(&'static str, Range<usize>)> {
    // Signed samples of these are in every guide to them, and real ones soon expire.
    SHAPES.iter().filter(|shape| shape.prefixes != ["eyJ"]).find_map(|shape| {
        let prefix = shape.prefixes.iter().find(|prefix| rest.starts_with(**prefix))?;
        let after = &rest[prefix.len()..];
        let body = &after[..run_length(after, |byte| shape.takes(byte))];
        (shape.fits(body.as_bytes()) && looks_random(body))
            .then_some((shape.kind, 0..prefix.len() + body.len()))
    })
}

fn private_key(rest: &str) -> Option<(&'static str, Range<usize>)> {
    let label = rest.strip_prefix("-----BEGIN ")?;
    let (label, after) =
        label.split_at(run_length(label, |byte| byte.is_ascii_uppercase() || byte == b' '));
    let body = after.strip_prefix("-----")?.trim_start_matches("\\n").trim_start();
    let line = run_length(body, |byte| byte.is_ascii_alphanumeric() || b"+/".contains(&byte));
    let is_whole = line >= MIN_KEY_LINE && !body[line..].starts_with("...");
    (label.contains("PRIVATE KEY") && is_whole)
        .then_some(("private key", 0..rest.len() - after.len()))
}

fn url_password(rest: &str) -> Option<(&'static str, Range<usize>)> {
    let after = rest.strip_prefix("://")?;
    let authority =
        &after[..run_length(after, |byte| byte.is_ascii_graphic() && !b"/\"'<>`".contains(&byte))];
    let (credentials, host) = authority.rsplit_once('@')?;
    let (user, password) = credentials.split_once(':')?;
    let is_spelled_out = !password.contains(['$', '{', '%', '[', '*'])
        && !password.to_ascii_lowercase().contains("pass");
    let is_real = password.len() >= MIN_PASSWORD
        && is_spelled_out
        && looks_random(password)
        && !MADE_UP_HOSTS.iter().any(|word| host.contains(word));
    let start = "://".len() + user.len() + 1;
    is_real.then_some(("password", start..start + password.len()))
}
