//! Takes the tokens out of a configuration file, line by line, and puts them back.

use std::collections::HashMap;

/// A key with one of these in its name holds a secret.
const SECRET_KEY_PARTS: &[&str] = &["apikey", "api-key", "extraheader", "pass", "secret", "token"];
/// These only look as if they did.
const HARMLESS_KEYS: &[&str] = &["askpass"];

/// The same settings, with each secret value empty and no user or password in a web URL.
pub fn without_tokens(config: &[u8]) -> Vec<u8> {
    settings(config).flat_map(filtered).collect()
}

/// `edited` was made from [`without_tokens`] of `original`. Each line that is left gets its token back.
pub fn with_tokens(edited: &[u8], original: &[u8]) -> Vec<u8> {
    let mut originals: HashMap<Vec<u8>, Vec<&[u8]>> = HashMap::new();
    for setting in settings(original).collect::<Vec<_>>().into_iter().rev() {
        originals.entry(filtered(setting)).or_default().push(setting);
    }
    let mut restored = |setting| originals.get_mut(setting).and_then(Vec::pop).unwrap_or(setting);
    settings(edited).flat_map(|setting| restored(setting).to_vec()).collect()
}

/// Lines, each with those that continue it.
fn settings(config: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut is_continued = false;
    config.split_inclusive(move |&byte| {
        let is_end = byte == b'\n' && !is_continued;
        is_continued = (byte == b'\\' && !is_continued) || (byte == b'\r' && is_continued);
        is_end
    })
}

fn filtered(setting: &[u8]) -> Vec<u8> {
    let lower = String::from_utf8_lossy(setting).to_ascii_lowercase();
    let (before, value) = lower.split_once('=').unwrap_or_default();
    let key = before.rsplit(']').next().unwrap_or_default().trim();
    let is_secret = (SECRET_KEY_PARTS.iter().any(|part| key.contains(part))
        && !HARMLESS_KEYS.contains(&key)
        && !key.contains('['))
        || (key == "helper" && value.contains("password="));
    match setting.iter().position(|&byte| byte == b'=') {
        Some(at) if is_secret && !value.trim().is_empty() => {
            [without_users(setting.split_at(at + 1).0).as_slice(), b"\n"].concat()
        }
        _ => without_users(setting),
    }
}

/// The text with no password in a URL, and no user in a web URL, where a token may stand for one.
pub fn without_users(mut text: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    while let Some(at) = text.windows(3).position(|part| part == b"://") {
        let (scheme, rest) = text.split_at(at + 3);
        let authority = rest.split(|byte| b"/ \t\n\"".contains(byte)).next().unwrap_or_default();
        let user = authority.iter().rposition(|&byte| byte == b'@').map_or(0, |at| at + 1);
        let is_login_name =
            scheme.ends_with(b"ssh://") && !authority.split_at(user).0.contains(&b':');
        kept.extend(scheme);
        text = if is_login_name { rest } else { rest.split_at(user).1 };
    }
    [&kept, text].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &[u8] = b"[remote \"a\"]\r\n\turl = https://me:hush@a.test/x\r\n\tpushurl = ssh://git@a.test/x\n\
        [url \"https://hush@b.test/\"] insteadOf = b:\n[http] extraHeader = A: hu\\\nsh\n[user]\nname = Ren\xe9\n";

    #[test]
    fn only_the_tokens_go() {
        let expected = b"[remote \"a\"]\r\n\turl = https://a.test/x\r\n\tpushurl = ssh://git@a.test/x\n\
            [url \"https://b.test/\"] insteadOf = b:\n[http] extraHeader =\n[user]\nname = Ren\xe9\n";
        assert_eq!(without_tokens(CONFIG), expected);
    }

    #[test]
    fn an_edit_of_the_filtered_file_keeps_them() {
        let added = b"[branch \"main\"]\nremote = a\n".as_slice();
        let edited = [&without_tokens(CONFIG), added].concat();
        assert_eq!(with_tokens(&edited, CONFIG), [CONFIG, added].concat());
    }
}
