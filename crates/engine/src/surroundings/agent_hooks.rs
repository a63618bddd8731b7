//! Finds the project's files that agents' hooks, servers and instructions name.

use std::path::{Path, PathBuf};

use serde_json::Value;
use skillcage_base::agents::AGENTS;
use skillcage_base::{InputError, Places, SourceFile, expand_home, real_path};
use skillcage_files::{INSTRUCTIONS, imports_of};

use super::outer_projects;

/// The settings files of a project, besides the file of each agent that names its hooks.
const MORE_SETTINGS: &[&str] = &[".claude/settings.local.json", ".mcp.json"];
const PROJECT_VARIABLES: &[&str] = &[
    "${CLAUDE_PROJECT_DIR}",
    "$CLAUDE_PROJECT_DIR",
    "${GEMINI_PROJECT_DIR}",
    "$GEMINI_PROJECT_DIR",
];

/// The files that hooks, servers and instructions name, as paths without links.
/// A script that is missing counts too, since whoever makes it is run.
pub(super) fn named_files(places: &Places) -> Result<Vec<PathBuf>, InputError> {
    let projects = outer_projects::around(places).chain([places.project.as_path()]);
    Ok(projects
        .flat_map(|project| started_in(project, places))
        .chain(outer_imports(places)?)
        .collect())
}

/// What the hooks and servers start in a session that is about `project`.
fn started_in(project: &Path, places: &Places) -> Vec<PathBuf> {
    let of_agents =
        AGENTS.iter().filter_map(|agent| Some(Path::new(agent.folder).join(agent.hook_settings?)));
    let settings = of_agents
        .chain(MORE_SETTINGS.iter().map(PathBuf::from))
        .map(|name| project.join(name))
        .chain([places.claude_dir().join("settings.json")]);
    let mut pending: Vec<Value> =
        settings.filter_map(|path| SourceFile::read(&path).ok()?.json().ok()).collect();
    let mut words = Vec::new();
    while let Some(value) = pending.pop() {
        match value {
            Value::Array(items) => pending.extend(items),
            Value::Object(members) => {
                let arguments = members.get("args").and_then(Value::as_array).into_iter().flatten();
                let commands =
                    ["command", "apiKeyHelper"].iter().filter_map(|key| members.get(*key));
                for text in commands.chain(arguments).filter_map(Value::as_str) {
                    let text = PROJECT_VARIABLES
                        .iter()
                        .fold(text.replace(['"', '\''], ""), |text, name| text.replace(name, "."));
                    words.extend(
                        text.split(|c: char| c.is_whitespace() || ";&|()`=".contains(c))
                            .map(str::to_owned),
                    );
                }
                pending.extend(members.into_values());
            }
            _ => {}
        }
    }
    let paths =
        words.iter().map(|word| (word, real_path(&expand_home(word, &places.home, project))));
    let is_file = |(word, path): &(&String, PathBuf)| {
        path.is_file() || (word.contains('/') && path.extension().is_some() && !path.exists())
    };
    paths.filter(is_file).map(|(_, path)| path).collect()
}

/// What the instructions above the project and the user's own import. The walk of the project finds the rest.
fn outer_imports(places: &Places) -> Result<Vec<PathBuf>, InputError> {
    let above =
        places.project.ancestors().skip(1).flat_map(|dir| [dir.to_owned(), dir.join(".claude")]);
    let folders = above.chain(AGENTS.iter().map(|agent| places.dir_of(agent)));
    let files = folders
        .filter(|dir| dir.exists())
        .flat_map(|dir| INSTRUCTIONS.iter().map(move |name| dir.join(name)));
    let imports = imports_of(files.collect(), &places.home)?.into_iter();
    Ok(imports.filter(|path| path.starts_with(&places.project)).collect())
}
