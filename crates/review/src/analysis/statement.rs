//! The dangers and needs in one line of Python, JavaScript or the like.

use std::collections::BTreeMap;

use skillcage_engine::skill::Span;

use super::needs::hosts_in;
use super::{Danger, Facts, Need, dangers};

const DOWNLOADS: &[&str] = &[
    "urlopen(",
    "requests.get(",
    "requests.post(",
    "httpx.get(",
    "fetch(",
    "axios.get(",
    "DownloadString(",
    "URI.open(",
];
const DECODES: &[&str] = &[
    "b64decode(",
    "b85decode(",
    "fromhex(",
    "atob(",
    "'base64')",
    "\"base64\")",
    "FromBase64String(",
    "decode64(",
];
const EVALUATES: &[&str] =
    &["eval(", "exec(", "Function(", "os.system(", "runInThisContext(", "execSync("];
const READS_FILE: &[&str] =
    &["open(", "read_text(", "read_bytes(", "readFile", "File.read", "shutil.copy"];
const NAMES_HOME: &[&str] = &["home()", "homedir()", "expanduser", "HOME"];
const READS_VARIABLE: &[&str] =
    &["environ[", "environ.get(", "getenv(", "process.env.", "process.env[", "ENV["];

/// What each variable was last seen to hold.
pub(super) type Taints = BTreeMap<String, Danger>;

/// The quoted texts of a line, and the line with each of them emptied.
pub(super) fn split_strings(line: &str) -> (Vec<&str>, String) {
    let (mut strings, mut code, mut rest) = (Vec::new(), String::new(), line);
    while let Some((open, quote)) = rest.char_indices().find(|(_, c)| "\"'`".contains(*c)) {
        let Some(length) = rest[open + 1..].find(quote) else { break };
        strings.push(&rest[open + 1..open + 1 + length]);
        code.push_str(&rest[..open]);
        rest = &rest[open + length + 2..];
    }
    (strings, code + rest)
}

fn identifiers(code: &str) -> impl Iterator<Item = &str> {
    code.split(|c: char| !(c.is_alphanumeric() || c == '_')).filter(|word| !word.is_empty())
}

pub(super) fn read_line(line: &str, span: &Span, taints: &mut Taints, facts: &mut Facts) {
    let (strings, code) = split_strings(line);
    let has = |marks: &[&str]| {
        marks.iter().any(|mark| {
            if mark.contains("base64") { line.contains(mark) } else { code.contains(mark) }
        })
    };
    let joined = format!("/{}", strings.join("/"));
    let names_credential = (joined.contains('~') || has(NAMES_HOME) || line.contains("HOME"))
        && dangers::is_credential(&joined);
    let source = [
        (has(DOWNLOADS), Danger::DownloadAndRun),
        (has(DECODES), Danger::DecodeAndRun),
        (names_credential, Danger::CredentialRead),
    ];
    let (target, value) = code.split_once(" = ").unwrap_or(("", &code));
    let carried = source
        .into_iter()
        .find_map(|(is_there, danger)| is_there.then_some(danger))
        .or_else(|| identifiers(value).find_map(|name| taints.get(name).copied()));

    // `pattern.exec(` and `ast.literal_eval(` run nothing.
    let evaluates = EVALUATES.iter().flat_map(|mark| code.match_indices(mark)).any(|(at, mark)| {
        mark.len() > "Function(".len()
            || mark == "execSync("
            || !code[..at].ends_with(|c: char| c.is_alphanumeric() || "._".contains(c))
    });
    facts.dangers.extend(
        carried
            .filter(
                |danger| {
                    if *danger == Danger::CredentialRead { has(READS_FILE) } else { evaluates }
                },
            )
            .map(|danger| (danger, span.clone())),
    );
    if let Some(name) = identifiers(target).last() {
        match carried {
            Some(danger) => taints.insert(name.to_owned(), danger),
            None => taints.remove(name),
        };
    }

    let only_prints = ["print(", "console.", "raise ", "throw ", "logger."]
        .iter()
        .any(|start| code.starts_with(start));
    let mut add = |need| facts.need(need, span);
    for text in strings.iter().filter(|_| !only_prints) {
        // XML namespaces are names, not places.
        hosts_in(text)
            .filter(|host| !host.starts_with("schemas.") && host != "www.w3.org")
            .for_each(|host| add(Need::Network(Some(host))));
        text.starts_with("~/").then(|| add(Need::Read((*text).to_owned())));
    }
    let after_marks = READS_VARIABLE.iter().flat_map(|mark| line.split(mark).skip(1));
    for name in after_marks
        .filter_map(|after| identifiers(after).next())
        .filter(|name| !name.contains(char::is_lowercase) && !name.starts_with("CLAUDE_"))
    {
        (!matches!(name, "HOME" | "PATH" | "TMPDIR")).then(|| add(Need::Env(name.to_owned())));
    }
}
