//! The validators that a policy names.

use std::path::{Path, PathBuf};

use serde_json::Value;
use skillcage_base::expand_home;
use skillcage_skill::{InputError, Location, Places};

use crate::document::{DeclaredValidator, LayerFile};
use crate::rule::{Layer, Source};

/// Where a validator's code is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ValidatorCode {
    /// The validator ships with skillcage under this name.
    BuiltIn(String),
    /// The validator is in a file, which must have this digest.
    File {
        /// The file's absolute path.
        path: PathBuf,
        /// The file's SHA-256, in lower-case hexadecimal.
        sha256: String,
    },
}

/// One entry of `validators`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ValidatorEntry {
    /// Where the validator's code is.
    pub code: ValidatorCode,
    /// Each key with its values. A single value is a list of one.
    pub settings: Vec<(String, Vec<String>)>,
    /// Where it is named.
    pub source: Source,
}

impl ValidatorEntry {
    /// The entry for a validator that ships with skillcage, with no settings.
    pub fn built_in(name: &str) -> Self {
        let source = Source { layer: Layer::Preset, location: Location::file("<built in>") };
        Self { code: ValidatorCode::BuiltIn(name.to_owned()), settings: Vec::new(), source }
    }

    pub(crate) fn all_in(
        file: &LayerFile,
        declared: &[DeclaredValidator],
        places: &Places,
    ) -> Result<Vec<Self>, InputError> {
        let names: Vec<_> = declared
            .iter()
            .map(|one| one.path.clone().or(one.builtin.clone()).unwrap_or_default())
            .collect();
        let entry = |(one, source): (&DeclaredValidator, Source)| {
            let code = match (&one.builtin, &one.path, &one.sha256) {
                (Some(name), None, None) => ValidatorCode::BuiltIn(name.clone()),
                (None, Some(path), Some(sha256)) => {
                    let beside_policy = file.file.path().parent().unwrap_or(Path::new("/"));
                    let path = expand_home(path, &places.home, beside_policy);
                    ValidatorCode::File { path, sha256: sha256.to_ascii_lowercase() }
                }
                _ => {
                    return Err(
                        source.error("a validator needs either `builtin`, or `path` and `sha256`")
                    );
                }
            };
            let setting = |(key, value): (&String, &Value)| {
                let values = value
                    .as_array()
                    .map_or(std::slice::from_ref(value), Vec::as_slice)
                    .iter()
                    .map(scalar)
                    .collect::<Option<_>>();
                Ok((
                    key.clone(),
                    values.ok_or_else(|| {
                        source.error(format!(
                            "the setting `{key}` must be a value or a list of values"
                        ))
                    })?,
                ))
            };
            Ok(Self {
                code,
                settings: one.settings.iter().map(setting).collect::<Result<_, InputError>>()?,
                source,
            })
        };
        declared
            .iter()
            .zip(file.rules(&["validators"], &names).into_iter().map(|rule| rule.source))
            .map(entry)
            .collect()
    }
}

fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(_) | Value::Number(_) => Some(value.to_string()),
        _ => None,
    }
}
