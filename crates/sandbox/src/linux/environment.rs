//! The variables that depend on where a view has the skill's home.

use std::collections::BTreeMap;

use skillcage_grants::SandboxSpec;

use super::context::Sandbox;
use crate::job::Job;

const ALWAYS: &[(&str, &str)] = &[
    // Go's usual folder has a name that stands for the user's own.
    ("GOPATH", "~/.go"),
    // Otherwise root's yarn keeps its cache under /usr/local.
    ("XDG_CACHE_HOME", "~/.cache"),
];

/// Without `project-write` a live call cannot keep a cache in the project.
const CACHES_IN_HOME: &[(&str, &str)] = &[
    ("CARGO_TARGET_DIR", "~/.cache/cargo-target"),
    ("COVERAGE_FILE", "~/.coverage"),
    ("MYPY_CACHE_DIR", "~/.cache/mypy"),
    ("PYTEST_ADDOPTS", "-o 'cache_dir=~/.cache/pytest'"),
    ("RUFF_CACHE_DIR", "~/.cache/ruff"),
];

/// Java asks the user database for the home, which may name another folder.
const JAVAS_HOME: &[(&str, &str)] = &[
    ("GRADLE_USER_HOME", "~/.gradle"),
    // Maven would pass over what came from a mirror, whose name stands only in its closed settings.
    (
        "MAVEN_OPTS",
        "-Duser.home=~ -Daether.enhancedLocalRepository.trackingFilename=_skillcage.repositories",
    ),
];

/// All that a job gets.
pub(super) fn environment(sandbox: &Sandbox, job: &Job) -> BTreeMap<String, String> {
    let Sandbox { home, access, spec, .. } = sandbox;
    let text = |path: &std::path::Path| path.display().to_string();
    let moves_caches = sandbox.is_live && !access.rules.writes_project;
    let defaults = [ALWAYS, JAVAS_HOME, if moves_caches { CACHES_IN_HOME } else { &[] }].concat();
    let mut env: BTreeMap<_, _> = defaults
        .iter()
        .map(|(name, value)| (name.to_string(), value.replace('~', &text(home))))
        .collect();
    for cache in &access.rules.caches {
        let is_shown = sandbox.private_view.iter().any(|view| view.shown_at(&cache.real).is_some());
        let place = if is_shown { cache.real.clone() } else { home.join(&cache.in_home) };
        env.extend(cache.variable.clone().map(|name| (name, text(&place))));
    }
    env.extend(job.env.clone());
    env.extend(
        spec.home_variables.iter().map(|(name, path)| (name.clone(), text(&home.join(path)))),
    );
    let browser = home.join(SandboxSpec::BROWSER);
    if let Some((path, dir)) = env.get_mut("PATH").zip(browser.parent()) {
        *path = format!("{path}:{}", dir.display());
    }
    env.extend(
        [("BROWSER", &browser), ("HOME", home), ("TMPDIR", &sandbox.temp)]
            .map(|(name, path)| (name.into(), text(path))),
    );
    env
}
