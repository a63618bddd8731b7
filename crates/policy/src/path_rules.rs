//! Turns the paths of grants and deny rules into patterns.

use std::path::Path;

use skillcage_base::{InputError, strip_home};
use skillcage_grants::{Case, DenyPattern, PathPattern};

use crate::document::Anchor;
use crate::machine::Machine;
use crate::rule::{Layer, Rule};

fn pattern(rule: &Rule, anchor: &Path, glob: &str) -> Result<PathPattern, InputError> {
    PathPattern::new(anchor, glob)
        .map_err(|cause| rule.source.error(format!("`{}`: {cause}", rule.text)))
}

fn in_home(text: &str) -> Option<&str> {
    strip_home(Path::new(text))?.to_str()
}

/// `None` for a path within a project that gets no grant, such as the home.
pub(crate) fn granted_path(
    rule: &Rule,
    anchor: Anchor,
    machine: Machine<'_>,
) -> Result<Option<PathPattern>, InputError> {
    let (places, text) = (machine.places, rule.text.as_str());
    let (base, glob) = match in_home(text) {
        Some(rest) => (&places.home, rest),
        None if text.is_empty() => return Err(rule.source.error("an empty path grants nothing")),
        None if anchor == Anchor::CurrentDirectory => (&places.cwd, text),
        None if text.starts_with('/') || places.granted_project().is_some() => {
            (&places.project, text)
        }
        None => return Ok(None),
    };
    // A link in the project is its author's word, not the operator's.
    Ok(Some(pattern(rule, base, glob)?.resolved(machine.disk, places.granted_project())))
}

/// What a `Read` or `Edit` rule closes. `base` is what a single leading `/` stands for.
///
/// Where the client's reading depends on the directory that it was started in, both are closed.
pub(crate) fn denied_paths(
    rule: &Rule,
    specifier: &str,
    base: &Path,
    machine: Machine<'_>,
) -> Result<Vec<DenyPattern>, InputError> {
    let places = machine.places;
    let specifier =
        specifier.strip_suffix('/').filter(|rest| !rest.is_empty()).unwrap_or(specifier);
    let (any_depth, name) = (format!("**/{specifier}"), specifier.trim_end_matches("/**"));
    let (anchors, glob): (Vec<&Path>, &str) = if let Some(rest) = specifier.strip_prefix("//") {
        (vec![Path::new("/")], rest)
    } else if let Some(rest) = in_home(specifier) {
        (vec![&places.home], rest)
    } else if let Some(rest) = specifier.strip_prefix('/') {
        // People write this for an absolute path, too.
        let could_be_absolute = !rest.starts_with('*')
            && !rest.starts_with("./")
            && !rest.is_empty()
            && rule.source.layer != Layer::Project;
        (could_be_absolute.then_some(Path::new("/")).into_iter().chain([base]).collect(), rest)
    } else if !name.contains('/') && !matches!(name, "." | "..") {
        (vec![&places.project], &any_depth)
    } else {
        (vec![&places.cwd, &places.project], specifier)
    };
    let mut denied: Vec<DenyPattern> = Vec::new();
    for anchor in anchors {
        let spelled = pattern(rule, anchor, glob)?;
        let real = spelled.resolved(machine.disk, None);
        let mut tops = [&places.project, &places.home].into_iter();
        let respelled = tops.find(|top| real.base().starts_with(top)).and_then(|top| {
            let case = if machine.disk.ignores_case(top) { Case::Ignored } else { Case::Matters };
            real.in_any_spelling(top, case)
        });
        for pattern in [real, spelled].into_iter().chain(respelled) {
            if denied.iter().all(|known| known.pattern != pattern) {
                denied.push(DenyPattern { pattern, rule: rule.to_string() });
            }
        }
    }
    Ok(denied)
}
