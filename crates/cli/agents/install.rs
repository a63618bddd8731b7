//! `skillcage install claude-code`.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use skillcage_engine::skill::{InputError, SourceFile};
use skillcage_engine::{Engine, Launcher, Overrides, Places, Versioned, mask, replace_file};

use super::managed;
use super::settings::{self, SHELL_OFF};
use crate::args::Install;
use crate::commands::block_on;
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

/// The release whose mod interface the mod is written and tested against.
const OLDEST_CLIENT: [u32; 3] = [2, 1, 358];
pub const MOD_ID: &str = "skillcage@inline";
const MOD_FILES: [(&str, &str); 3] = [
    (
        ".claude-plugin/plugin.json",
        include_str!("../../../integrations/claude-code/.claude-plugin/plugin.json"),
    ),
    ("hooks/hooks.json", include_str!("../../../integrations/claude-code/hooks/hooks.json")),
    ("hooks/register.ts", include_str!("../../../integrations/claude-code/hooks/register.ts")),
];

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
type Change = (PathBuf, Option<Vec<u8>>);

/// The mod's files, made to call this executable.
pub fn mod_files(dir: &Path) -> io::Result<Vec<(PathBuf, String)>> {
    let own = serde_json::to_string(&std::env::current_exe()?)?;
    Ok(MOD_FILES
        .iter()
        .map(|(name, text)| (dir.join(name), text.replace("\"@SKILLCAGE@\"", &own)))
        .collect())
}

pub fn mod_dir(above: &Path) -> PathBuf {
    above.join("claude-code")
}

pub fn run(launcher: Launcher, args: &Install) -> Result<u8, Failure> {
    let places = Places::current()?;
    if args.managed {
        return managed::print(&places, args.output.format);
    }
    let installation = Installation::find(&places)?;
    let own = [installation.settings.path(), installation.policy.path()];
    let mut edited = installation.receipt.iter().flat_map(|receipt| receipt.originals.keys());
    if let Some(other) = edited.find(|path| !own.contains(&path.as_path())) {
        let advice = "was edited by an earlier install; uninstall with the same CLAUDE_CONFIG_DIR and XDG_CONFIG_HOME first";
        return Err(InputError::in_file(other, advice).into());
    }
    if args.uninstall {
        return installation.remove(args.yes);
    }
    let engine = Engine::new(launcher, places.clone(), &Overrides::default())?;
    if let Some(file) = managed::settings_file(&engine) {
        return Err(InputError::in_file(
            file,
            format!("{}; {}", managed::SHUTS_OUT_USER_MODS, managed::REMEDY),
        )
        .into());
    }
    block_on(Engine::try_sandbox(launcher, &places))??;
    check_client(args.client.as_deref())?;
    installation.add(args)
}

struct Installation {
    mod_dir: PathBuf,
    settings: SourceFile,
    policy: SourceFile,
    receipt_path: PathBuf,
    receipt: Option<Receipt>,
}

impl Installation {
    fn find(places: &Places) -> Result<Self, InputError> {
        let read = |path: PathBuf| {
            Ok::<_, InputError>(
                SourceFile::read_optional(&path)?.unwrap_or_else(|| SourceFile::new(path, "")),
            )
        };
        let receipt_path = places.state_dir().join("claude-code-install.json");
        Ok(Self {
            mod_dir: mod_dir(&places.data_dir()),
            settings: read(places.claude_dir().join("settings.json"))?,
            policy: read(places.config_dir().join("policy.yaml"))?,
            receipt: SourceFile::read_optional(&receipt_path)?
                .as_ref()
                .map(Receipt::from_file)
                .transpose()?,
            receipt_path,
        })
    }

    fn add(&self, args: &Install) -> Result<u8, Failure> {
        if settings::turns_shell_off(&settings::parse(&self.settings)?)
            && !settings::delegates(&self.policy)
            && !args.delegate
        {
            let advice =
                "no skill runs any command now. To let skillcage run them confined, add --delegate";
            return Err(InputError::in_file(
                self.settings.path(),
                format!("{SHELL_OFF} is already true, so {advice}"),
            )
            .into());
        }
        let mut changes: Vec<Change> = mod_files(&self.mod_dir)?
            .into_iter()
            .map(|(path, text)| (path, Some(text.into())))
            .collect();
        // The settings go first, so that a failure in between leaves commands switched off.
        for (file, text) in [
            (&self.settings, settings::connected(&self.settings, &self.mod_dir)?),
            (&self.policy, settings::delegated(&self.policy)?),
        ] {
            changes.extend(
                (text != file.text()).then(|| (file.path().to_owned(), Some(file.encode(&text)))),
            );
        }
        changes.retain(|(path, bytes)| fs::read(path).ok() != *bytes);
        if changes.is_empty() {
            terminal::diagnostic("already installed");
            return Ok(FINE);
        } else if !self.is_agreed(&changes, "Make these changes", args.yes)? {
            return Ok(FAILED);
        }
        if self.receipt.is_none() {
            let originals = [&self.settings, &self.policy]
                .map(|file| (file.path().to_owned(), fs::read(file.path()).ok()));
            let receipt = Receipt { version: Receipt::VERSION, originals: originals.into() };
            // Settings can hold tokens, so the copy is private.
            let file = fs::OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&self.receipt_path)?;
            serde_json::to_writer(io::BufWriter::new(file), &receipt).map_err(io::Error::from)?;
        }
        apply(&changes)?;
        terminal::diagnostic(
            "installed; restart Claude Code, and run `skillcage doctor` in each project",
        );
        Ok(FINE)
    }

    fn remove(&self, yes: bool) -> Result<u8, Failure> {
        let Some(receipt) = &self.receipt else {
            terminal::diagnostic("not installed");
            return Ok(FINE);
        };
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
        if !self.is_agreed(&changes, "Uninstall", yes)? {
            return Ok(FAILED);
        }
        apply(&changes)?;
        if self.mod_dir.exists() {
            fs::remove_dir_all(&self.mod_dir)?;
        }
        fs::remove_file(&self.receipt_path)?;
        terminal::diagnostic("uninstalled");
        Ok(FINE)
    }

    fn is_agreed(&self, changes: &[Change], question: &str, yes: bool) -> Result<bool, Failure> {
        for (path, bytes) in changes {
            let verb = if bytes.is_some() { "write" } else { "remove" };
            terminal::print(&format!("{verb} {}\n", terminal::line(&path.display().to_string())))?;
            if let Some(file) =
                [&self.settings, &self.policy].into_iter().find(|file| file.path() == path)
            {
                let new = SourceFile::from_bytes(path, bytes.as_deref().unwrap_or_default())?;
                let diff = similar::TextDiff::from_lines(file.text(), new.text());
                terminal::print_untrusted(&mask(
                    &diff.unified_diff().context_radius(0).to_string(),
                ))?;
            }
        }
        let is_agreed = terminal::confirm(question, yes)?;
        for file in [&self.settings, &self.policy] {
            if SourceFile::read_optional(file.path())?.as_ref().map_or("", SourceFile::text)
                != file.text()
            {
                return Err(InputError::in_file(
                    file.path(),
                    "has just changed; nothing was written, so run this again",
                )
                .into());
            }
        }
        Ok(is_agreed)
    }
}

fn apply(changes: &[Change]) -> Result<(), InputError> {
    changes.iter().try_for_each(|(path, bytes)| match bytes {
        Some(bytes) => replace_file(path, bytes),
        None => fs::remove_file(path).map_err(|error| InputError::in_file(path, error)),
    })
}

fn check_client(named: Option<&Path>) -> Result<(), InputError> {
    let client = named.unwrap_or(Path::new("claude"));
    let oldest = OLDEST_CLIENT.map(|part| part.to_string()).join(".");
    let output = match Command::new(client).arg("--version").stdin(Stdio::null()).output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound && named.is_none() => {
            terminal::warning(&format!(
                "there is no `claude` on PATH; the mod needs {oldest} or later"
            ));
            return Ok(());
        }
        output => output.map_err(|error| InputError::in_file(client, error))?,
    };
    let text = String::from_utf8_lossy(&output.stdout);
    let version = text.split_whitespace().next().unwrap_or("unknown");
    match version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge(OLDEST_CLIENT) {
        true => Ok(()),
        false => Err(InputError::in_file(
            client,
            format!("its version is {version}, and the mod needs {oldest}; run `claude update`"),
        )),
    }
}
