//! The facts of Python, JavaScript and the like, line by line. Comments and docstrings are skipped.

use std::path::Path;

use skillcage_engine::skill::Span;

use super::statement::{Taints, read_line, split_strings};
use super::{Facts, Scope, ScriptName, is_script_name, shell};

const MAX_LINE_BYTES: usize = 2000;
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
const MODULE_ENDINGS: &[&str] =
    &[".py", "/__init__.py", ".js", ".mjs", ".ts", "/index.js", "/index.ts"];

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
