//! Repairs. Everything outside the repaired spans stays byte for byte.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillcage_engine::skill::{Candidate, Origin, SourceFile};
use skillcage_engine::{Error, Skill};

use crate::analysis::Scope;
use crate::checker::Checker;
use crate::finding::{Edit, Finding};
use crate::least_privilege::least_privilege;

/// One file, before and after.
#[derive(Debug)]
pub struct Repair {
    /// The file as it is now.
    pub file: Arc<SourceFile>,
    /// The new text.
    pub text: String,
}

fn repairs_of(findings: &[Finding]) -> impl Iterator<Item = Repair> {
    let mut edits: BTreeMap<&Path, (&Arc<SourceFile>, Vec<Edit>)> = BTreeMap::new();
    for (finding, fix) in
        findings.iter().filter_map(|finding| Some((finding, finding.fix.clone()?)))
    {
        edits.entry(finding.file.path()).or_insert((&finding.file, Vec::new())).1.push(fix);
    }
    edits
        .into_values()
        .map(|(file, edits)| Repair { file: Arc::clone(file), text: apply(file.text(), edits) })
}

/// An invisible character may be all that keeps a text from running, or a rule from granting.
pub(crate) fn drop_unsafe(findings: &mut [Finding]) {
    let is_unsafe = |repair: &Repair| {
        powers(repair.file.path(), repair.file.text()) != powers(repair.file.path(), &repair.text)
    };
    let files: BTreeSet<_> = repairs_of(findings)
        .filter(is_unsafe)
        .map(|repair| repair.file.path().to_owned())
        .collect();
    findings
        .iter_mut()
        .filter(|finding| files.contains(finding.file.path()))
        .for_each(|finding| finding.fix = None);
}

/// The repairs of `findings`, and the smallest `allowed-tools` for each of `tightened`.
pub fn repairs(
    checker: &Checker,
    findings: &[Finding],
    tightened: &BTreeSet<PathBuf>,
) -> Result<Vec<Repair>, Error> {
    let mut repairs: BTreeMap<_, _> =
        repairs_of(findings).map(|repair| (repair.file.path().to_owned(), repair)).collect();
    for path in tightened {
        let Ok(candidate) = Candidate::at(path) else { continue };
        let Ok(original) = Skill::load(&candidate, &checker.planner.places) else { continue };
        let text = repairs
            .get(original.source.path())
            .map_or(original.source.text(), |repair| &repair.text);
        let skill = Skill::parse(
            SourceFile::new(original.source.path(), text),
            &candidate,
            original.plugin.clone(),
        )?;
        let boundary = checker.boundary(path);
        let scope = Scope::of(&skill, &boundary);
        let code = scope.follow(scope.skill_page(&skill, &Arc::new(skill.source.clone())), &[]);
        if let Some(edit) = least_privilege(&checker.planner, &skill, &code)? {
            repairs.insert(
                original.source.path().to_owned(),
                Repair {
                    text: apply(skill.source.text(), vec![edit]),
                    file: Arc::new(original.source),
                },
            );
        }
    }
    Ok(repairs.into_values().filter(|repair| repair.text != repair.file.text()).collect())
}

fn apply(text: &str, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|edit| edit.span.start);
    let (mut edited, mut cursor) = (String::new(), 0);
    for edit in edits {
        if edit.span.start >= cursor {
            edited.extend([&text[cursor..edit.span.start], &edit.text]);
            cursor = edit.span.end;
        }
    }
    edited + &text[cursor..]
}

/// What a file runs and is granted. A script's code must not change at all.
fn powers(path: &Path, text: &str) -> Option<Vec<String>> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md")) {
        return Some(vec![text.to_owned()]);
    }
    let skill = Skill::parse(
        SourceFile::new(path, text),
        &Candidate { name: String::new(), origin: Origin::Path, file: path.into() },
        None,
    )
    .ok()?;
    let commands = skill
        .injections
        .iter()
        .map(|injection| skill.source.text()[injection.command.clone()].to_owned());
    let rules =
        skill.frontmatter.allowed_tools.iter().flatten().map(|entry| entry.text.replace(' ', ""));
    Some(
        commands
            .chain(rules)
            .chain(skill.frontmatter.fields.get("hooks").map(ToString::to_string))
            .collect(),
    )
}
