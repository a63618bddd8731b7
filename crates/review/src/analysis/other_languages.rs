//! The facts of Python, JavaScript and the like, line by line. Comments and docstrings are skipped.

use std::collections::BTreeMap;
use std::path::Path;

use skillcage_engine::skill::Span;

use super::needs::hosts_in;
use super::{Danger, Facts, Need, Scope, ScriptName, dangers, is_script_name, shell};

const MAX_LINE_BYTES: usize = 2000;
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
const STARTS_PROGRAM: &[&str] = &[
    "os.system(",
    "os.popen(",
    "subprocess.",
    "execSync(",
    "execFileSync(",
    "spawn(",
    "spawnSync(",
    "exec(",
];
const READS_FILE: &[&str] =
    &["open(", "read_text(", "read_bytes(", "readFile", "File.read", "shutil.copy"];
const NAMES_HOME: &[&str] = &["home()", "homedir()", "expanduser", "HOME"];
const READS_VARIABLE: &[&str] =
    &["environ[", "environ.get(", "getenv(", "process.env.", "process.env[", "ENV["];
const MODULE_ENDINGS: &[&str] =
    &[".py", "/__init__.py", ".js", ".mjs", ".ts", "/index.js", "/index.ts"];

/// What each variable was last seen to hold.
pub(super) type Taints = BTreeMap<String, Danger>;

pub(super) fn read(text: &str, scope: &Scope<'_>, facts: &mut Facts) {
    let (mut start, mut in_docstring, mut taints) = (0, false, Taints::new());
    for whole in text.split_inclusive('\n') {
        let line = whole.trim();
        let offset = start + whole.len() - whole.trim_start().len();
        let span = offset..offset + line.len();
        start += whole.len();
        let quotes = line.matches("\"\"\"").count();
        let is_prose = in_docstring
            || ["#", "//", "/*", "* ", "\"\"\""].iter().any(|mark| line.starts_with(mark));
        in_docstring ^= quotes % 2 == 1;
        if line.len() > MAX_LINE_BYTES {
            facts.blind_spot.get_or_insert("it has very long lines, as minified code does".into());
        } else if !is_prose {
            read_line(line, &span, &mut taints, facts);
            read_calls(line, &span, scope, facts);
        }
    }
}

/// The quoted texts of a line, and the line with each of them emptied.
fn split_strings(line: &str) -> (Vec<&str>, String) {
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

/// The programs that a line starts, and the scripts that it starts or imports.
fn read_calls(line: &str, span: &Span, scope: &Scope<'_>, facts: &mut Facts) {
    let (strings, code) = split_strings(line);
    if STARTS_PROGRAM.iter().any(|mark| code.contains(mark) && !code.contains(".exec("))
        && !strings.is_empty()
    {
        let is_list = code.contains('[');
        let command = if is_list {
            shlex::try_join(strings.iter().copied()).unwrap_or_default()
        } else {
            strings[0].to_owned()
        };
        let blind_spot = facts.blind_spot.clone();
        shell::read(&command, &|_| span.clone(), scope, facts);
        facts.blind_spot = blind_spot;
    }
    let python_module = line
        .strip_prefix("import ")
        .or(line.strip_prefix("from "))
        .and_then(|rest| rest.split([' ', ',']).next())
        .filter(|_| strings.is_empty());
    let python_module =
        python_module.map(|module| module.trim_start_matches('.').replace('.', "/"));
    let modules = strings
        .iter()
        .filter(|text| text.starts_with("./") || text.starts_with("../"))
        .map(|text| (*text).to_owned())
        .chain(python_module);
    let imported = modules
        .flat_map(|module| MODULE_ENDINGS.iter().map(move |ending| format!("{module}{ending}")));
    let named = strings
        .iter()
        .filter(|text| is_script_name(Path::new(text)) && !text.contains(' '))
        .map(|text| (*text).to_owned());
    facts.scripts.extend(imported.chain(named).map(|path| ScriptName {
        path,
        is_anchored: false,
        span: span.clone(),
    }));
}
