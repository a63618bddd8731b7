//! Lowers the findings in what no agent is led to: files that no skill uses, tests, and pages for people.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use skillcage_engine::Severity;

use crate::analysis::{Form, Trigger, is_script_name};
use crate::inspected::Inspection;
use crate::rules;

const PAGES_FOR_PEOPLE: &[&str] = &["readme", "changelog", "contributing", "security"];
const SAMPLE_FOLDERS: &[&str] = &[
    "__tests__",
    "evals",
    "examples",
    "fixtures",
    "samples",
    "spec",
    "test",
    "testdata",
    "tests",
    "vendor",
];

/// Whether an agent reads the page only if something tells it to.
pub(crate) fn is_for_people(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    PAGES_FOR_PEOPLE.iter().any(|start| name.starts_with(start)) && !is_script_name(path)
}

/// Tests and examples hold false keys and show attacks. pytest runs `conftest.py` without being told to.
fn is_sample(path: &Path, root: &Path) -> bool {
    let (within, name) = (
        path.strip_prefix(root).unwrap_or(path),
        path.file_name().unwrap_or_default().to_string_lossy(),
    );
    let has_name = name.starts_with("test_")
        || [".test.", ".spec.", "_test.", ".min."].iter().any(|mark| name.contains(mark));
    name != "conftest.py"
        && (has_name
            || within.iter().any(|part| SAMPLE_FOLDERS.iter().any(|folder| part == *folder)))
}

impl Inspection {
    /// `root` is the skill's or plugin's folder.
    pub(crate) fn lower_samples(&mut self, root: &Path) {
        let called: HashSet<_> = self
            .code
            .iter()
            .filter(|code| code.form == Form::Script && code.trigger != Trigger::Bundled)
            .map(|code| code.file.path())
            .collect();
        for finding in &mut self.findings {
            let path = finding.file.path();
            let is_page = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"));
            let is_made_up = finding.rule == rules::SECRET.name && is_sample(path, root);
            // A terminal's colours and a sanitiser's table are written with such characters.
            let is_in_code = finding.rule == rules::HIDDEN_TEXT.name
                && (is_script_name(path) || is_sample(path, root))
                && !is_page
                && !finding.message.contains("tag characters");
            let is_danger = rules::named(&finding.rule).is_some_and(|rule| rule.sandbox.is_some());
            if is_made_up
                || is_in_code
                || (is_danger && !is_page && is_sample(path, root) && !called.contains(path))
            {
                finding.severity = finding.severity.min(Severity::Warning);
            }
        }
    }

    /// Their findings stay, as warnings that the verdict leaves out. Those that only matter in what runs go.
    pub(crate) fn set_aside(&mut self, is_unused: impl Fn(&Path) -> bool) {
        let paths = self
            .code
            .iter()
            .map(|code| code.file.path())
            .chain(self.findings.iter().map(|finding| finding.file.path()));
        let unused: HashSet<PathBuf> = paths
            .collect::<HashSet<_>>()
            .into_iter()
            .filter(|path| is_unused(path))
            .map(Path::to_owned)
            .collect();
        let of_commands = [
            rules::PERSISTENCE,
            rules::AGENT_SETTINGS,
            rules::CREDENTIAL_READ,
            rules::UNPINNED_PACKAGE,
            rules::MISSING_SCRIPT,
            rules::DENIED_BY_POLICY,
        ];
        self.code.retain(|code| code.form == Form::Script || !unused.contains(code.file.path()));
        self.findings.retain(|finding| {
            !unused.contains(finding.file.path())
                || of_commands.iter().all(|rule| rule.name != finding.rule)
        });
        for finding in
            self.findings.iter_mut().filter(|finding| unused.contains(finding.file.path()))
        {
            finding.is_unused = true;
            // A leaked key and a policy's own pattern matter in any file.
            if rules::named(&finding.rule).is_some_and(|rule| rule.sandbox.is_some()) {
                finding.severity = finding.severity.min(Severity::Warning);
            }
        }
        self.unused.extend(unused);
    }
}

/// Whether one of `texts` names the file, with its folder unless it is a script, or names that folder.
pub(crate) fn is_named_in(path: &Path, texts: &[&str]) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
    let names = [
        if is_script_name(path) { name.to_string() } else { format!("{folder}/{name}") },
        format!("ROOT}}/{folder}"),
        format!("ROOT}}/{name}"),
    ];
    texts.iter().any(|text| names.iter().any(|name| text.contains(name)))
}
