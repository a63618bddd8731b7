//! The values of `${CLAUDE_…}`, which placeholders and commands see.

use std::collections::BTreeMap;
use std::path::Path;

use skillcage_base::{Places, path_key, random_id, real_path};
use skillcage_policy::Owner;
use skillcage_skill::{Plugin, Variable};

const DEFAULT_EFFORT: &str = "medium";

/// The agent's session, or else a new one.
pub(crate) fn session_id(places: &Places) -> String {
    let given = ["CLAUDE_SESSION_ID", "CLAUDE_CODE_SESSION_ID"]
        .iter()
        .find_map(|name| identifier(places, name));
    given.unwrap_or_else(random_id)
}

fn identifier(places: &Places, name: &str) -> Option<String> {
    places.env.get(name).filter(|value| !value.is_empty() && file_safe(value) == **value).cloned()
}

fn file_safe(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-', "-")
}

/// The plugin's two exist only within a plugin.
pub(crate) fn of(owner: Owner<'_>, places: &Places, session_id: &str) -> BTreeMap<String, String> {
    let text = |path: &Path| path.display().to_string();
    let value = |variable| match variable {
        Variable::SkillDir => Some(text(owner.dir())),
        Variable::ProjectDir => Some(text(&places.cwd)),
        Variable::SessionId => Some(session_id.to_owned()),
        Variable::Effort => Some(
            owner
                .skill()
                .and_then(|skill| skill.frontmatter.text("effort"))
                .map(|effort| file_safe(&effort))
                .or_else(|| identifier(places, variable.name()))
                .unwrap_or(DEFAULT_EFFORT.into()),
        ),
        Variable::PluginRoot => owner.plugin().map(|plugin| text(&plugin.root)),
        Variable::PluginData => owner.plugin().map(|plugin| text(&data_dir(places, plugin))),
    };
    Variable::ALL
        .into_iter()
        .filter_map(|variable| Some((variable.name().to_owned(), value(variable)?)))
        .collect()
}

/// Any folder can claim a plugin's name, so only an installed one gets Claude Code's directory.
fn data_dir(places: &Places, plugin: &Plugin) -> std::path::PathBuf {
    match &plugin.installed_id {
        Some(id) => places.claude_dir().join("plugins/data").join(file_safe(id)),
        None => places.data_dir().join("plugins").join(path_key(&plugin.root)),
    }
}

/// Programs that run unconfined must not come from the project.
pub(crate) fn unconfined_env(places: &Places) -> BTreeMap<String, String> {
    let is_outside = |dir: &&str| {
        let in_project = |project| {
            Path::new(dir).starts_with(project) || real_path(Path::new(dir)).starts_with(project)
        };
        dir.starts_with('/') && !places.granted_project().is_some_and(in_project)
    };
    let mut env = places.env.clone();
    env.entry("PATH".into()).and_modify(|path| {
        *path = path.split(':').filter(is_outside).collect::<Vec<_>>().join(":")
    });
    env
}
