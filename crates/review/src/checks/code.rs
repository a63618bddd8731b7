//! What code lacks: pinned versions, its scripts, and grants.

use std::path::Path;

use skillcage_engine::Places;

use skillcage_engine::policy::Grants;

use crate::analysis::{Code, CodeNeed, Scope, ScriptName, Trigger, is_credential, is_script_name};
use crate::finding::Finding;
use crate::rules;

pub(crate) fn check(code: &Code, scope: &Scope<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (package, span) in &code.facts.unpinned {
        findings.push(Finding::new(
            rules::UNPINNED_PACKAGE,
            &code.file,
            span.clone(),
            format!("`{package}` is whatever was published or pushed last"),
            rules::UNPINNED_PACKAGE.remedy,
        ));
    }
    for name in code.facts.scripts.iter().filter(|name| {
        code.command().is_some() && is_own_page(code) && is_expected(name, code, scope)
    }) {
        if scope.locate(name, code.file.path()).is_none() {
            let shown = scope
                .dirs
                .iter()
                .find_map(|dir| Path::new(&name.path).strip_prefix(dir).ok())
                .unwrap_or(Path::new(&name.path));
            findings.push(Finding::new(
                rules::MISSING_SCRIPT,
                &code.file,
                name.span.clone(),
                format!("`{}` does not exist", shown.display()),
                "add the script, or correct its path",
            ));
        }
    }
    findings
}

/// A reference page teaches, and its samples name scripts that nobody has.
fn is_own_page(code: &Code) -> bool {
    code.trigger != Trigger::Instruction || crate::targets::is_skill_file(code.file.path())
}

/// Most variables that a script looks at are optional.
pub(crate) fn is_secret_variable(name: &str) -> bool {
    ["TOKEN", "KEY", "SECRET", "PASSWORD"].iter().any(|word| name.ends_with(word))
}

/// A relative path may mean the project that the skill is used in, unless the bundle has its folder.
fn is_expected(name: &ScriptName, code: &Code, scope: &Scope<'_>) -> bool {
    let path = Path::new(&name.path);
    let bundle_dirs = || {
        scope.dirs.iter().filter(|dir| {
            *dir != scope.boundary || scope.dirs.iter().filter(|other| other == dir).count() > 1
        })
    };
    let is_in_bundle =
        match path.parent().filter(|folder| folder.is_relative() && folder.file_name().is_some()) {
            Some(folder) => {
                is_script_name(path) && bundle_dirs().take(1).any(|dir| dir.join(folder).is_dir())
            }
            None => {
                bundle_dirs().any(|dir| path.starts_with(dir))
                    || (code.trigger == Trigger::Hook && path.starts_with(scope.boundary))
            }
        };
    name.is_anchored && is_in_bundle && !name.path.contains(['<', '{', '['])
}

/// The flag that would meet a need, unless the policy meets it already.
pub(crate) fn missing_grant(
    need: &CodeNeed,
    trigger: Trigger,
    grants: &Grants,
    places: &Places,
) -> Option<String> {
    let located =
        |path: &str| skillcage_engine::base::expand_home(path, &places.home, &places.project);
    let quoted = |path: &str| shlex::try_quote(path).unwrap_or_default().into_owned();
    match need {
        // The host alone would leave gh without a token.
        CodeNeed::Network(Some(host)) if host == "api.github.com" => {
            (!grants.hosts.allows(host, None)).then(|| "--grant github-read".into())
        }
        CodeNeed::Network(None) => {
            grants.hosts.reachable().next().is_none().then(|| "--allow-net HOST".into())
        }
        CodeNeed::Network(Some(target)) => {
            let (host, port) = target
                .split_once(':')
                .map_or((target.as_str(), None), |(host, port)| (host, port.parse().ok()));
            (!grants.hosts.allows(host, port)).then(|| format!("--allow-net {target}"))
        }
        // A skill's own folder is readable there.
        CodeNeed::Read(path) if path.starts_with("~/.claude/skills/") => None,
        // The home alone is only the start of a path that is put together later.
        CodeNeed::Read(path) if is_credential(path) || path.trim_end_matches('/') == "~" => None,
        CodeNeed::Read(path) => (!grants.read.iter().any(|grant| grant.matches(&located(path))))
            .then(|| format!("--allow-read {}", quoted(path))),
        // A script call may create files, and writes under `~` go to the private home.
        CodeNeed::Write(path)
            if path.starts_with('~')
                || (trigger != Trigger::Injection && !path.starts_with('/')) =>
        {
            None
        }
        CodeNeed::Write(path) => (!grants.write.iter().any(|grant| grant.matches(&located(path))))
            .then(|| format!("--allow-write {}", quoted(path))),
        CodeNeed::Env(name) => (!grants.passes_env(name)).then(|| format!("--allow-env {name}")),
        CodeNeed::GitWrite => (!grants.writes_git).then(|| "--grant git-write".into()),
    }
}

pub(crate) fn check_needs(code: &Code, grants: &Grants, places: &Places) -> Vec<Finding> {
    let finding = |(need, span): (&CodeNeed, &std::ops::Range<usize>)| {
        let what = match need {
            CodeNeed::Network(host) => format!(
                "network access{}",
                host.as_ref().map(|host| format!(" to {host}")).unwrap_or_default()
            ),
            CodeNeed::Read(path) => format!("reading {path}"),
            CodeNeed::Write(path) => format!("writing {path}"),
            CodeNeed::GitWrite => "changing the repository".into(),
            CodeNeed::Env(name) if is_secret_variable(name) => format!("the variable {name}"),
            CodeNeed::Env(_) => return None,
        };
        let grant = missing_grant(need, code.trigger, grants, places)?;
        Some(Finding::new(
            rules::SANDBOX_DENIAL,
            &code.file,
            span.clone(),
            format!("the sandbox denies {what}"),
            format!("users need {grant}, or the same in a policy"),
        ))
    };
    code.facts
        .needs
        .iter()
        .filter(|_| code.trigger == Trigger::Injection && code.facts.dangers.is_empty())
        .filter_map(finding)
        .collect()
}
