//! Loads the policy's validators and calls their hooks.

use std::path::Path;

use serde_json::Value;
use skillcage_base::printable;
use skillcage_policy::{CallKind, Objection, Severity, ValidatorCode, ValidatorEntry};
use skillcage_skill::{Skill, SkillKind, SourceFile, Span};
use skillcage_wasm::{Validator, WasmError, hooks};
use unicode_normalization::UnicodeNormalization;

use crate::error::Error;
use crate::wasm::Wasm;

/// The validators that ship with skillcage.
pub const BUILT_IN_VALIDATORS: &[(&str, &[u8])] = &[
    ("spec", include_bytes!("../../plugins/built/spec.wasm")),
    ("hidden-text", include_bytes!("../../plugins/built/hidden-text.wasm")),
    ("secrets", include_bytes!("../../plugins/built/secrets.wasm")),
];
const MAX_MESSAGE_CHARACTERS: usize = 500;

/// What a validator found in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValidatorFinding {
    /// The validator's name.
    pub validator: String,
    /// The validator's name for this kind of finding.
    pub rule: String,
    /// How much it matters.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// The next step.
    pub help: String,
    /// Within the file, on character boundaries.
    pub span: Span,
}

/// Compiled validators, in order.
#[derive(Default)]
pub struct Validators(Vec<(String, Validator)>);

fn built_in(name: &str) -> Result<Vec<u8>, WasmError> {
    let known = || BUILT_IN_VALIDATORS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    let found = BUILT_IN_VALIDATORS.iter().find(|(known, _)| *known == name);
    found
        .map(|(_, bytes)| bytes.to_vec())
        .ok_or_else(|| WasmError::Unavailable(format!("the built-in validators are {}", known())))
}

impl Validators {
    pub(crate) fn load(
        entries: &[ValidatorEntry],
        wasm: &Wasm,
    ) -> Result<Validators, (String, WasmError)> {
        let compile = |entry: &ValidatorEntry| {
            let (runtime, settings) = (wasm.runtime(), entry.settings.clone());
            let (name, loaded) = match &entry.code {
                ValidatorCode::BuiltIn(name) => {
                    let loaded =
                        built_in(name).and_then(|bytes| runtime?.validator(&bytes, settings));
                    (name.clone(), loaded.map(Validator::stateless))
                }
                ValidatorCode::File { path, sha256 } => (
                    crate::helpers::name_of(path),
                    runtime.and_then(|runtime| runtime.pinned_validator(path, sha256, settings)),
                ),
            };
            let named = |cause| (format!("{name} ({})", entry.source), cause);
            loaded.map_err(named).map(|validator| (name, validator))
        };
        entries.iter().map(compile).collect::<Result<_, _>>().map(Validators)
    }

    /// The findings that stop a skill from running.
    pub(crate) fn objections_to(&self, skill: &Skill) -> Result<Vec<(Span, Objection)>, Error> {
        let errors = self
            .check_skill(skill)?
            .into_iter()
            .filter(|finding| finding.severity == Severity::Error);
        let objection = |ValidatorFinding { span, validator, message, help, .. }| {
            (span, Objection::Finding { validator, message, help })
        };
        Ok(errors.map(objection).collect())
    }

    /// The findings in a skill's own file.
    pub fn check_skill(&self, skill: &Skill) -> Result<Vec<ValidatorFinding>, Error> {
        let frontmatter = &skill.frontmatter;
        let field = |(key, value): (&String, &Value)| {
            let span = frontmatter.key_span(&skill.source, key).unwrap_or(0..0);
            let kind = match value {
                Value::String(_) => hooks::ValueKind::Text,
                Value::Number(_) => hooks::ValueKind::Number,
                Value::Bool(_) => hooks::ValueKind::Boolean,
                Value::Array(_) => hooks::ValueKind::Sequence,
                Value::Object(_) => hooks::ValueKind::Mapping,
                Value::Null => hooks::ValueKind::Nothing,
            };
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            // The specification compares a name and its folder in this form.
            let value = if key == "name" { value.nfkc().collect() } else { value };
            hooks::Field {
                key: key.clone(),
                span: hooks::Span { start: span.start as u32, end: span.end as u32 },
                kind,
                value,
            }
        };
        let has_fields =
            !self.0.is_empty() && frontmatter.span.is_some() && frontmatter.problem.is_none();
        let kind = if skill.kind == SkillKind::Skill {
            hooks::FileKind::Skill
        } else {
            hooks::FileKind::Command
        };
        self.check(
            &skill.dir,
            &skill.source,
            kind,
            has_fields.then(|| frontmatter.fields.iter().map(field).collect()),
        )
    }

    /// The findings in another text file of the skill in `folder`.
    pub fn check_bundled(
        &self,
        folder: &Path,
        file: &SourceFile,
    ) -> Result<Vec<ValidatorFinding>, Error> {
        self.check(folder, file, hooks::FileKind::Bundled, None)
    }

    fn check(
        &self,
        folder: &Path,
        source: &SourceFile,
        kind: hooks::FileKind,
        fields: Option<Vec<hooks::Field>>,
    ) -> Result<Vec<ValidatorFinding>, Error> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let (path, text) = (source.path(), source.text());
        let file = hooks::File {
            kind,
            folder: crate::helpers::name_of(path.parent().unwrap_or(path)).nfkc().collect(),
            name: crate::helpers::name_of(path),
            text: text.to_owned(),
            fields,
        };
        let mut findings = Vec::new();
        for (name, validator) in &self.0 {
            findings.extend(
                validator.check_skill(folder, &file).map_err(failed(name))?.into_iter().map(
                    |finding| ValidatorFinding {
                        validator: name.clone(),
                        rule: tidy(&finding.rule),
                        severity: match finding.severity {
                            hooks::Severity::Error => Severity::Error,
                            hooks::Severity::Warning => Severity::Warning,
                            hooks::Severity::Note => Severity::Note,
                        },
                        message: tidy(&finding.message),
                        help: tidy(&finding.help),
                        span: within(text, finding.span),
                    },
                ),
            );
        }
        Ok(findings)
    }

    /// The first objection to a command with these words.
    pub(crate) fn veto(
        &self,
        skill: &str,
        folder: &Path,
        kind: CallKind,
        words: &[String],
    ) -> Result<Option<Objection>, Error> {
        let command = hooks::Command {
            skill: skill.to_owned(),
            is_script_call: kind != CallKind::Injection,
            words: words.to_vec(),
        };
        for (name, validator) in &self.0 {
            if let Some(reason) = validator.check_command(folder, &command).map_err(failed(name))? {
                return Ok(Some(Objection::Vetoed {
                    validator: name.clone(),
                    message: tidy(&reason),
                }));
            }
        }
        Ok(None)
    }

    pub(crate) fn filter_output(&self) -> bool {
        self.0.iter().any(|(_, validator)| validator.has(hooks::Hook::FILTER_OUTPUT))
    }

    /// Hides what the validators name. They cannot put text of their own into the output.
    pub(crate) fn filter(&self, lines: Vec<u8>) -> Result<Vec<u8>, Error> {
        let mut text = String::from_utf8_lossy(&lines).into_owned();
        let mut is_changed = false;
        for (name, validator) in &self.0 {
            let mut spans: Vec<_> = validator
                .filter_output(&text)
                .map_err(failed(name))?
                .into_iter()
                .map(|span| within(&text, span))
                .collect();
            spans.retain(|span| !span.is_empty());
            spans.sort_by_key(|span| span.start);
            let (mut filtered, mut cursor) = (String::new(), 0);
            for span in &spans {
                if span.start >= cursor {
                    filtered.push_str(&format!("{}[masked by {name}]", &text[cursor..span.start]));
                }
                cursor = cursor.max(span.end);
            }
            is_changed |= !spans.is_empty();
            text = filtered + &text[cursor..];
        }
        Ok(if is_changed { text.into_bytes() } else { lines })
    }
}

fn failed(name: &str) -> impl FnOnce(WasmError) -> Error {
    move |cause| Error::Validator { name: name.to_owned(), cause }
}

fn tidy(message: &str) -> String {
    printable(&message.chars().take(MAX_MESSAGE_CHARACTERS).collect::<String>(), &[])
}

fn within(text: &str, span: hooks::Span) -> Span {
    let start = text.floor_char_boundary(span.start as usize);
    start..text.ceil_char_boundary(span.end as usize).max(start)
}
