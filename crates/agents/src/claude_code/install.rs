//! Installs the mod for one user, and takes it away again.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use skillcage_engine::base::{InputError, SourceFile, replace_private_file};
use skillcage_engine::{Engine, Error, Launcher, Overrides, Places, Versioned, replace_file};

use super::managed;
use super::mod_files::{mod_dir, mod_files};
use super::settings::{self, SHELL_OFF};

/// The release whose mod interface the mod is written and tested against.
const OLDEST_CLIENT: [u32; 3] = [2, 1, 358];

/// What uninstalling needs to know.
#[derive(Serialize, Deserialize)]
struct Receipt {
    version: u32,
    /// The bytes of each edited file before the first install, or none if there was no file.
    originals: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

impl Versioned for Receipt {
    const VERSION: u32 = 1;
}

/// A file's new bytes, or none to remove it.
pub type FileEdit = (PathBuf, Option<Vec<u8>>);

/// What to do where the user's settings have switched skills' commands off.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ShellOff {
    /// Leave the commands off.
    Keep,
    /// Let skillcage run them confined.
    Delegate,
}

/// Fails unless the mod would be loaded here, and the sandbox works.
pub async fn check_machine(launcher: Launcher, places: &Places) -> Result<(), Error> {
    let engine = Engine::new(launcher, places.clone(), &Overrides::default())?;
    if let Some(file) = managed::settings_file(&engine) {
        let advice = format!("{}; {}", managed::SHUTS_OUT_USER_MODS, managed::REMEDY);
        return Err(InputError::in_file(file, advice).into());
    }
    Engine::try_sandbox(launcher, places).await
}

/// The files that installing touches, as they are now.
pub struct Installation {
    mod_dir: PathBuf,
    settings: SourceFile,
    policy: SourceFile,
    receipt_path: PathBuf,
    receipt: Option<Receipt>,
}

impl Installation {
    /// Reads the user's settings and policy, and the receipt of an earlier installation.
    pub fn find(places: &Places) -> Result<Self, InputError> {
        let read = |path: PathBuf| {
            Ok::<_, InputError>(
                SourceFile::read_optional(&path)?.unwrap_or_else(|| SourceFile::new(path, "")),
            )
        };
        let receipt_path = places.state_dir().join("claude-code-install.json");
        let mut found = Self {
            mod_dir: mod_dir(&places.data_dir()),
            settings: read(places.claude_dir().join("settings.json"))?,
            policy: read(places.config_dir().join("policy.yaml"))?,
            receipt: SourceFile::read_optional(&receipt_path)?
                .filter(|file| file.json::<serde_json::Value>().is_ok())
                .as_ref()
                .map(Receipt::from_file)
                .transpose()?,
            receipt_path,
        };
        found.receipt = found
            .receipt
            .take()
            .map_or_else(|| found.inferred_receipt(), |receipt| Ok(Some(receipt)))?;
        let mut edited = found.receipt.iter().flat_map(|receipt| receipt.originals.keys());
        if let Some(other) = edited.find(|path| found.edited_file(path).is_none()) {
            let advice = "was edited by an earlier install; uninstall with the same CLAUDE_CONFIG_DIR and XDG_CONFIG_HOME first";
            return Err(InputError::in_file(other, advice));
        }
        Ok(found)
    }

    /// For an installation whose receipt is lost: the files as they are, without skillcage's settings.
    fn inferred_receipt(&self) -> Result<Option<Receipt>, InputError> {
        let dirs = settings::plugin_dirs(&settings::parse(&self.settings)?);
        if !dirs.iter().any(|dir| Path::new(dir) == self.mod_dir) {
            return Ok(None);
        }
        let blank = SourceFile::new(self.settings.path(), "");
        let originals = [
            (&self.settings, settings::disconnected(&self.settings, &blank, &self.mod_dir)?),
            (&self.policy, settings::undelegated(&self.policy)),
        ];
        let originals =
            originals.map(|(file, text)| (file.path().to_owned(), Some(file.encode(&text))));
        Ok(Some(Receipt { version: Receipt::VERSION, originals: originals.into() }))
    }

    /// The user's own file at `path`, if installing edits it.
    pub fn edited_file(&self, path: &Path) -> Option<&SourceFile> {
        [&self.settings, &self.policy].into_iter().find(|file| file.path() == path)
    }

    /// What installing would change.
    pub fn additions(&self, shell_off: ShellOff) -> Result<Vec<FileEdit>, InputError> {
        if settings::turns_shell_off(&settings::parse(&self.settings)?)
            && !settings::delegates(&self.policy)
            && shell_off == ShellOff::Keep
        {
            let advice =
                "no skill runs any command now. To let skillcage run them confined, add --delegate";
            return Err(InputError::in_file(
                self.settings.path(),
                format!("{SHELL_OFF} is already true, so {advice}"),
            ));
        }
        let mut changes: Vec<FileEdit> = mod_files(&self.mod_dir)?
            .into_iter()
            .map(|(path, text)| (path, Some(text.into())))
            .collect();
        // The settings go first, so that a failure in between leaves commands switched off.
        for (file, text) in [
            (&self.settings, settings::connected(&self.settings, &self.mod_dir)?),
            (&self.policy, settings::delegated(&self.policy)?),
        ] {
            if text != file.text() {
                changes.push((file.path().to_owned(), Some(file.encode(&text))));
            }
        }
        changes.retain(|(path, bytes)| fs::read(path).ok() != *bytes);
        Ok(changes)
    }

    /// Makes the changes of [`Self::additions`].
    pub fn install(&self, changes: &[FileEdit]) -> Result<(), InputError> {
        self.require_unchanged()?;
        if self.receipt.is_none() {
            let originals = [&self.settings, &self.policy]
                .map(|file| (file.path().to_owned(), fs::read(file.path()).ok()));
            let receipt = Receipt { version: Receipt::VERSION, originals: originals.into() };
            let bytes = serde_json::to_vec(&receipt)
                .map_err(|error| InputError::in_file(&self.receipt_path, error))?;
            // Settings can hold tokens, so the copy is private.
            replace_private_file(&self.receipt_path, &bytes)?;
        }
        apply(changes)
    }

    /// What uninstalling would change, if it is installed.
    pub fn removals(&self) -> Result<Option<Vec<FileEdit>>, InputError> {
        let Some(receipt) = &self.receipt else { return Ok(None) };
        let mut changes = Vec::new();
        for file in [&self.policy, &self.settings].into_iter().filter(|file| file.path().exists()) {
            let Some(bytes) = receipt.originals.get(file.path()) else { continue };
            let original =
                SourceFile::from_bytes(file.path(), bytes.as_deref().unwrap_or_default())?;
            let (installed, undone) = if file.path() == self.settings.path() {
                (
                    settings::connected(&original, &self.mod_dir)?,
                    settings::disconnected(file, &original, &self.mod_dir)?,
                )
            } else {
                (
                    settings::delegated(&original)?,
                    if settings::delegates(&original) {
                        file.text().into()
                    } else {
                        settings::undelegated(file)
                    },
                )
            };
            changes.push((
                file.path().to_owned(),
                if installed == file.text() { bytes.clone() } else { Some(file.encode(&undone)) },
            ));
        }
        changes.extend(mod_files(&self.mod_dir)?.into_iter().map(|(path, _)| (path, None)));
        changes.retain(|(path, bytes)| fs::read(path).ok() != *bytes);
        Ok(Some(changes))
    }

    /// Makes the changes of [`Self::removals`].
    pub fn uninstall(&self, changes: &[FileEdit]) -> Result<(), InputError> {
        self.require_unchanged()?;
        apply(changes)?;
        if self.mod_dir.exists() {
            fs::remove_dir_all(&self.mod_dir)
                .map_err(|error| InputError::in_file(&self.mod_dir, error))?;
        }
        if self.receipt_path.exists() {
            apply(&[(self.receipt_path.clone(), None)])
        } else {
            Ok(())
        }
    }

    fn require_unchanged(&self) -> Result<(), InputError> {
        for file in [&self.settings, &self.policy] {
            if SourceFile::read_optional(file.path())?.as_ref().map_or("", SourceFile::text)
                != file.text()
            {
                return Err(InputError::in_file(
                    file.path(),
                    "has just changed; nothing was written, so run this again",
                ));
            }
        }
        Ok(())
    }
}

fn apply(changes: &[FileEdit]) -> Result<(), InputError> {
    changes.iter().try_for_each(|(path, bytes)| match bytes {
        Some(bytes) => replace_file(path, bytes),
        None => fs::remove_file(path).map_err(|error| InputError::in_file(path, error)),
    })
}

/// Fails if the client is too old. Gives a warning if there is none.
pub fn check_client(named: Option<&Path>) -> Result<Option<String>, InputError> {
    let client = named.unwrap_or(Path::new("claude"));
    let oldest = OLDEST_CLIENT.map(|part| part.to_string()).join(".");
    let output = match Command::new(client).arg("--version").stdin(Stdio::null()).output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => {
            return Ok(Some(format!(
                "there is no `claude` on PATH; the mod needs {oldest} or later"
            )));
        }
        output => output.map_err(|error| InputError::in_file(client, error))?,
    };
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.split_whitespace().next().unwrap_or("unknown");
    match version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge(OLDEST_CLIENT) {
        true => Ok(None),
        false => Err(InputError::in_file(
            client,
            format!("its version is {version}, and the mod needs {oldest}; run `claude update`"),
        )),
    }
}
