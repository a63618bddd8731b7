//! Checks frontmatter against the Agent Skills specification, and Claude Code's additions to it.

use skillcage_plugin_sdk::{
    Field, File, FileKind, Finding, Hook, Settings, Severity, Validator, ValueKind, validator,
};

const MAX_NAME: usize = 64;
const MAX_LENGTHS: &[(&str, usize)] = &[("description", 1024), ("compatibility", 500)];
const KNOWN: &[&str] = &[
    "name",
    "description",
    "license",
    "compatibility",
    "metadata",
    "allowed-tools",
    // Claude Code's own
    "agent",
    "argument-hint",
    "arguments",
    "background",
    "context",
    "disable-model-invocation",
    "disallowed-tools",
    "effort",
    "hooks",
    "model",
    "paths",
    "shell",
    "user-invocable",
    "when_to_use",
];
const BOOLEANS: &[&str] = &["true", "false", "yes", "no", "on", "off", "1", "0"];
const CHOICES: &[(&str, &[&str])] = &[
    ("background", BOOLEANS),
    ("context", &["fork", "inline"]),
    ("disable-model-invocation", BOOLEANS),
    ("effort", &["low", "medium", "high", "xhigh", "max"]),
    ("shell", &["bash", "powershell"]),
    ("user-invocable", BOOLEANS),
];

struct Spec;
validator!(Spec);

impl Validator for Spec {
    const HOOKS: Hook = Hook::CHECK_SKILL;

    fn check_skill(_: &Settings, file: &File) -> Vec<Finding> {
        let fields = file.fields.as_deref().unwrap_or_default();
        let mut findings: Vec<_> =
            fields.iter().filter_map(|field| check_field(field, file)).collect();
        // Frontmatter that cannot be read has a finding of its own.
        if file.kind == FileKind::Skill && (file.fields.is_some() || !file.text.starts_with("---"))
        {
            let is_missing = |key: &&str| {
                !fields.iter().any(|field| {
                    field.key == *key
                        && field.kind != ValueKind::Nothing
                        && !field.value.trim().is_empty()
                })
            };
            findings.extend(["name", "description"].into_iter().filter(is_missing).map(|key| {
                let first_line = 0..file.text.find(['\r', '\n']).unwrap_or(file.text.len());
                Finding::new(
                    Severity::Warning,
                    "spec-missing-field",
                    first_line,
                    format!("the specification requires `{key}`"),
                    "add it to the frontmatter",
                )
            }));
        }
        findings
    }
}

fn check_field(field: &Field, file: &File) -> Option<Finding> {
    let Field { key, value, kind, span } = field;
    let warn = |rule, message: String, help| {
        Some(Finding::new(Severity::Warning, rule, *span, message, help))
    };
    let letters = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
    if !KNOWN.contains(&key.as_str()) {
        // Agents ignore other keys, so only a near miss of one that matters is a fault.
        let meant = KNOWN.iter().find(|known| {
            letters(known).trim_end_matches('s') == letters(key).trim_end_matches('s')
                && !key.starts_with("path")
        })?;
        return warn(
            "spec-misspelled-field",
            format!("`{key}` is ignored; the field is `{meant}`"),
            "rename the key",
        );
    }
    if key == "name" && file.kind == FileKind::Skill && *kind != ValueKind::Nothing {
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() && !c.is_uppercase())
        };
        if value.chars().count() > MAX_NAME || !value.split('-').all(is_word) {
            return warn(
                "spec-name",
                "a name is up to 64 lower-case letters, digits and single inner hyphens".into(),
                "rename the skill",
            );
        } else if *value != file.folder {
            return warn(
                "spec-name",
                format!("the name differs from its folder, `{}`", file.folder),
                "make the two the same",
            );
        }
    }
    if let Some((_, most)) =
        MAX_LENGTHS.iter().find(|(name, most)| name == key && value.chars().count() > *most)
    {
        return warn(
            "spec-field-value",
            format!("`{key}` has {} characters, and the limit is {most}", value.chars().count()),
            "shorten it",
        );
    }
    if let Some((_, choices)) = CHOICES.iter().find(|(name, choices)| {
        name == key && !choices.contains(&value.to_ascii_lowercase().as_str())
    }) {
        return warn(
            "spec-field-value",
            format!("`{key}` must be one of: {}", choices.join(", ")),
            "use one of those values",
        );
    }
    let expected = match (key.as_str(), kind) {
        ("compatibility", _) if *kind == ValueKind::Nothing || value.trim().is_empty() => {
            "text that is not empty"
        }
        // A mapping comes as compact JSON.
        ("metadata", ValueKind::Mapping) if value.contains("\":{") || value.contains("\":[") => {
            "a mapping of names to text, with nothing nested"
        }
        (_, ValueKind::Nothing) | ("metadata" | "hooks", ValueKind::Mapping) => return None,
        ("metadata" | "hooks", _) => "a mapping",
        ("description" | "license" | "compatibility", ValueKind::Sequence | ValueKind::Mapping) => {
            "text"
        }
        (
            "allowed-tools" | "disallowed-tools",
            ValueKind::Mapping | ValueKind::Boolean | ValueKind::Number,
        ) => "text or a list",
        _ => return None,
    };
    warn(
        "spec-field-value",
        format!("`{key}` must be {expected}"),
        "correct its value, quoting it if it is text",
    )
}
