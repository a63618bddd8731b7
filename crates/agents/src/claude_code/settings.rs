//! The changes to Claude Code's settings and the user's policy that connect the two.

use std::path::Path;

// Unlike JSON's, this map keeps the order of the user's keys.
use serde_yaml::{Mapping, Value};
use skillcage_engine::skill::{InputError, SourceFile};

pub const SHELL_OFF: &str = "disableSkillShellExecution";
pub const PLUGIN_DIRS: &str = "CLAUDE_CODE_PLUGIN_DIRS";
/// These hold even where a project has unloaded the mod, which would otherwise ask.
const ASK_RULES: [&str; 4] = [
    "Bash(skillcage allow *)",
    "Bash(skillcage apply *)",
    "Bash(skillcage approve *)",
    "Bash(skillcage trust *)",
];
const DELEGATED: &str = "delegated: true";

pub fn parse(file: &SourceFile) -> Result<Mapping, InputError> {
    if file.text().trim().is_empty() { Ok(Mapping::new()) } else { file.json() }
}

pub fn turns_shell_off(settings: &Mapping) -> bool {
    settings.get(SHELL_OFF) == Some(&Value::Bool(true))
}

pub fn plugin_dirs(settings: &Mapping) -> Vec<String> {
    let list =
        settings.get("env").and_then(|env| env.get(PLUGIN_DIRS)?.as_str()).unwrap_or_default();
    list.split(':').filter(|dir| !dir.is_empty()).map(str::to_owned).collect()
}

pub fn connected(file: &SourceFile, mod_dir: &Path) -> Result<String, InputError> {
    rewritten(file, |settings, dirs| {
        settings.insert(SHELL_OFF.into(), true.into());
        change_ask_rules(settings, |rules| {
            for rule in ASK_RULES.map(Value::from) {
                if !rules.contains(&rule) {
                    rules.push(rule);
                }
            }
        });
        if !dirs.iter().any(|dir| Path::new(dir) == mod_dir) {
            dirs.push(mod_dir.display().to_string());
        }
    })
}

/// Takes back only what [`connected`] did to `original`.
pub fn disconnected(
    file: &SourceFile,
    original: &SourceFile,
    mod_dir: &Path,
) -> Result<String, InputError> {
    let mut original = parse(original)?;
    let (earlier, mut own_rules) = (original.remove(SHELL_OFF), Vec::new());
    change_ask_rules(&mut original, |rules| own_rules.clone_from(rules));
    rewritten(file, |settings, dirs| {
        change_ask_rules(settings, |rules| {
            rules.retain(|rule| {
                own_rules.contains(rule) || ASK_RULES.iter().all(|added| rule != added)
            });
        });
        match earlier {
            Some(value) => settings.insert(SHELL_OFF.into(), value),
            None => settings.shift_remove(SHELL_OFF),
        };
        dirs.retain(|dir| Path::new(dir) != mod_dir);
    })
}

/// Leaves no empty list behind. Settings of another shape are the client's to report.
fn change_ask_rules(settings: &mut Mapping, change: impl FnOnce(&mut Vec<Value>)) {
    let permissions = settings.entry("permissions".into()).or_insert(Mapping::new().into());
    let Some(permissions) = permissions.as_mapping_mut() else { return };
    let rules = permissions.entry("ask".into()).or_insert(Value::Sequence(Vec::new()));
    let Some(rules) = rules.as_sequence_mut() else { return };
    change(rules);
    if rules.is_empty() {
        permissions.shift_remove("ask");
    }
    if permissions.is_empty() {
        settings.shift_remove("permissions");
    }
}

fn rewritten(
    file: &SourceFile,
    change: impl FnOnce(&mut Mapping, &mut Vec<String>),
) -> Result<String, InputError> {
    let before = parse(file)?;
    let (mut settings, mut dirs) = (before.clone(), plugin_dirs(&before));
    change(&mut settings, &mut dirs);
    let env = settings.entry("env".into()).or_insert(Mapping::new().into());
    let env = env.as_mapping_mut().ok_or_else(|| file.error(0, "`env` is not an object"))?;
    match dirs.is_empty() {
        true => env.shift_remove(PLUGIN_DIRS),
        false => env.insert(PLUGIN_DIRS.into(), dirs.join(":").into()),
    };
    if env.is_empty() {
        settings.shift_remove("env");
    }
    if settings == before {
        return Ok(file.text().into());
    }
    serde_json::to_string_pretty(&settings)
        .map(|text| text + "\n")
        .map_err(|error| file.error(0, error))
}

pub fn delegates(policy: &SourceFile) -> bool {
    serde_yaml::from_str::<Value>(policy.text()).is_ok_and(|policy| policy["delegated"] == true)
}

/// Edits by line, which keeps the user's comments.
pub fn delegated(policy: &SourceFile) -> Result<String, InputError> {
    if delegates(policy) {
        return Ok(policy.text().into());
    }
    let kept = if policy.text().is_empty() { "version: 1\n".into() } else { undelegated(policy) };
    let text = format!("{kept}{}{DELEGATED}\n", if kept.ends_with('\n') { "" } else { "\n" });
    match delegates(&SourceFile::new(policy.path(), &text)) {
        true => Ok(text),
        false => {
            Err(policy.error(0, format!("cannot be edited; add `{DELEGATED}` to it yourself")))
        }
    }
}

pub fn undelegated(policy: &SourceFile) -> String {
    policy.text().split_inclusive('\n').filter(|line| !line.starts_with("delegated:")).collect()
}
