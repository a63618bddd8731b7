//! How a version differs from an earlier one, and the copy of an approved version's text that this needs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use skillcage_engine::base::replace_private_file;
use skillcage_engine::skill::{Bundle, BundleEntry, Contents, InputError, SourceFile};
use skillcage_engine::{Pin, Places, Versioned, mask};

use crate::targets::is_foreign_folder;
use crate::text::as_text;

/// The most text that is kept of one version. As JSON it must stay within the size of a file that skillcage reads.
const MAX_KEPT_BYTES: u64 = 3 << 20;
const MAX_KEPT_VERSIONS: usize = 500;
const PATIENCE: Duration = Duration::from_secs(1);

/// What a version can do, by kind.
pub type Capabilities = BTreeMap<String, BTreeSet<String>>;

/// What has changed.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Diff {
    pub against: String,
    pub added: Capabilities,
    pub removed: Capabilities,
    pub files: Vec<String>,
    pub text: BTreeMap<String, String>,
}

/// The text files of one version, the smallest first, as far as they fit.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Texts {
    version: u32,
    files: BTreeMap<String, String>,
}

impl Versioned for Texts {
    const VERSION: u32 = 1;
}

fn kept_path(digest: &str, places: &Places) -> PathBuf {
    let digits: String =
        digest.trim_start_matches("sha256:").chars().filter(char::is_ascii_hexdigit).collect();
    places.state_dir().join(format!("approved/{digits}.json"))
}

impl Texts {
    /// Reads the texts of the bundle at `root`.
    pub fn of(root: &Path) -> Result<Self, InputError> {
        let bundle = Bundle::open(root, is_foreign_folder)?;
        let size_of = |entry: &BundleEntry| {
            if let BundleEntry::File { size, .. } = entry { Some(*size) } else { None }
        };
        let mut files: Vec<_> = bundle
            .entries
            .iter()
            .filter_map(|(path, entry)| Some((size_of(entry)?, path)))
            .collect();
        files.sort();
        let (mut room, mut texts) = (MAX_KEPT_BYTES, BTreeMap::new());
        for (size, path) in files {
            if size <= room
                && let Some(file) = as_text(path, &bundle.read(path)?)
            {
                room -= size;
                texts.insert(path.display().to_string(), file.text().to_owned());
            }
        }
        Ok(Self { version: Self::VERSION, files: texts })
    }

    /// The texts that were kept for an approval. There are none if it was given on another machine.
    pub fn of_approval(pin: &Pin, places: &Places) -> Self {
        SourceFile::read(&kept_path(&pin.digest, places))
            .and_then(|file| Self::from_file(&file))
            .unwrap_or_default()
    }

    /// Keeps them for the diff of the next version.
    pub fn keep(&self, pin: &Pin, places: &Places) -> Result<(), InputError> {
        let path = kept_path(&pin.digest, places);
        replace_private_file(
            &path,
            &serde_json::to_vec(self).map_err(|error| InputError::in_file(&path, error))?,
        )?;
        let entries = path.with_file_name("").read_dir().into_iter().flatten().flatten();
        let mut kept: Vec<_> = entries
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        kept.sort();
        kept.iter()
            .rev()
            .skip(MAX_KEPT_VERSIONS)
            .for_each(|(_, old)| drop(std::fs::remove_file(old)));
        Ok(())
    }
}

/// What is known of an earlier version.
pub struct Earlier<'a> {
    /// The version's name, for people.
    pub name: String,
    /// What it could do.
    pub capabilities: &'a Capabilities,
    /// A digest of each file.
    pub files: &'a BTreeMap<String, String>,
    /// Its text, as far as it is at hand.
    pub texts: Texts,
}

impl Diff {
    /// The difference from `earlier` to the version at `root`.
    pub(crate) fn of(
        earlier: &Earlier<'_>,
        capabilities: &Capabilities,
        contents: &Contents,
        root: &Path,
    ) -> Result<Self, InputError> {
        let only_in = |one: &Capabilities, other: &Capabilities| -> Capabilities {
            let missing = |(kind, items): (&String, &BTreeSet<String>)| {
                (kind.clone(), other.get(kind).map_or(items.clone(), |known| items - known))
            };
            one.iter().map(missing).filter(|(_, items)| !items.is_empty()).collect()
        };
        let files = contents.changed_since(earlier.files);
        let (old, new) = (
            &earlier.texts.files,
            if files.is_empty() { BTreeMap::new() } else { Texts::of(root)?.files },
        );
        let names: BTreeSet<_> =
            old.keys().chain(new.keys()).filter(|_| !files.is_empty()).collect();
        let hunks = |name: &String| {
            // A side without text is empty only if that version had no such file.
            let side = |texts: &'_ BTreeMap<String, String>, parts: &BTreeMap<String, String>| {
                texts.get(name).cloned().or((!Path::new(name)
                    .ancestors()
                    .any(|part| parts.contains_key(&*part.to_string_lossy())))
                .then(String::new))
            };
            let (old, new) = (side(old, earlier.files)?, side(&new, &contents.parts)?);
            let lines = || {
                similar::TextDiff::configure()
                    .timeout(PATIENCE)
                    .diff_lines(&old, &new)
                    .unified_diff()
                    .context_radius(2)
                    .to_string()
            };
            (old != new).then(|| (name.clone(), mask(&lines())))
        };
        Ok(Self {
            against: earlier.name.clone(),
            added: only_in(capabilities, earlier.capabilities),
            removed: only_in(earlier.capabilities, capabilities),
            text: names.into_iter().filter_map(hunks).collect(),
            files,
        })
    }
}
