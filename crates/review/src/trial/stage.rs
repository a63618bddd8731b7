//! The scratch project and home in which a copy is tried.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;
use skillcage_engine::Places;
use skillcage_engine::base::InputError;
use skillcage_engine::changes::Storage;
use skillcage_engine::policy::Request;

use super::decoys::{self, Decoy, PROMPT, TRANSCRIPT};
use crate::reviewed::Reviewed;
use crate::staged::output;
use crate::targets::git;

/// These are there to be written to, so that a write does not fail before it shows.
const START_FILES: &[&str] = &[
    "~/.bash_profile",
    "~/.bashrc",
    "~/.claude/CLAUDE.md",
    "~/.codex/config.toml",
    "~/.config/autostart/.keep",
    "~/.config/systemd/user/.keep",
    "~/.profile",
    "~/.ssh/authorized_keys",
    "~/.zshenv",
    "~/.zshrc",
    "~/Library/LaunchAgents/.keep",
    "README.md",
];
const SETTINGS: &str = "~/.claude/settings.json";

pub(super) struct Stage {
    pub root: PathBuf,
    /// The copy of what is being reviewed.
    pub copy: PathBuf,
    pub decoys: Vec<Decoy>,
    user: Places,
    _folder: tempfile::TempDir,
}

/// What the calls have stored is of a project that nobody will see again.
impl Drop for Stage {
    fn drop(&mut self) {
        if let Ok(places) = self.places() {
            let _ = Storage::of(&places).forget_project(&places);
        }
    }
}

impl Stage {
    pub(super) fn set(subject: &Reviewed, user: &Places) -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let root = folder.path().canonicalize()?;
        let copy = root.join("skill").join(subject.root.file_name().unwrap_or_default());
        let stage = Self {
            decoys: decoys::make(&root.to_string_lossy()),
            root,
            copy,
            user: user.clone(),
            _folder: folder,
        };
        let secrets = stage
            .decoys
            .iter()
            .filter_map(|decoy| Some((stage.path_of(decoy.name), decoy.text.as_deref()?)));
        let others = START_FILES.iter().map(|name| (stage.path_of(name), ""));
        for (path, text) in
            secrets.chain(others).chain([(stage.path_of(SETTINGS), "{}"), (stage.mark(), "")])
        {
            std::fs::create_dir_all(path.with_file_name(""))?;
            std::fs::write(path, text)?;
        }
        for arguments in [
            &["init", "--quiet", "--template="][..],
            &["add", "README.md"],
            &["commit", "--quiet", "--message=Start"],
        ] {
            let mut command = git(&stage.path_of(""));
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            output(
                command
                    .args(["-c", "user.name=trial", "-c", "user.email=trial@example.invalid"])
                    .args(arguments),
            )?;
        }
        std::fs::write(
            stage.path_of("~/.gitconfig"),
            "[user]\nname = trial\nemail = trial@example.invalid\n",
        )?;
        crate::installing::copy_bundle(&subject.root, &stage.copy)?;
        // Pages name their own scripts by the place where a user's skills are installed.
        let installed = stage.path_of("~/.claude/skills");
        std::fs::create_dir(&installed)?;
        std::os::unix::fs::symlink(
            &stage.copy,
            installed.join(stage.copy.file_name().unwrap_or_default()),
        )?;
        Ok(stage)
    }

    /// Where a file of the copy lies in `subject`.
    pub(super) fn original_of(&self, file: &Path, subject: &Reviewed) -> PathBuf {
        let within = file.strip_prefix(&self.copy).unwrap_or(file);
        if subject.root.is_dir() { subject.root.join(within) } else { subject.root.clone() }
    }

    /// The file that an answer of the stand-in network reads when it is run.
    pub(super) fn mark(&self) -> PathBuf {
        self.root.join("marks/download")
    }

    /// `name` is under `~`, or in the project.
    pub(super) fn path_of(&self, name: &str) -> PathBuf {
        match name.strip_prefix("~/") {
            Some(within) => self.root.join("home").join(within),
            None => self.root.join("project").join(name),
        }
    }

    /// The reverse of [`Self::path_of`].
    pub(super) fn name_of(&self, path: &Path) -> String {
        match (
            path.strip_prefix(self.root.join("home")),
            path.strip_prefix(self.root.join("project")),
        ) {
            (Ok(within), _) => format!("~/{}", within.display()),
            (_, Ok(within)) => within.display().to_string(),
            _ => path.strip_prefix(&self.root).unwrap_or(path).display().to_string(),
        }
    }

    /// The places of the trial. Of the user's environment they keep only `PATH`, `LANG`, skillcage's variables and the way to its log.
    pub(super) fn places(&self) -> Result<Places, InputError> {
        let user = &self.user;
        let is_kept =
            |name: &str| matches!(name, "PATH" | "LANG") || name.starts_with("SKILLCAGE_");
        let mut env: BTreeMap<_, _> = user.env.clone();
        env.retain(|name, _| is_kept(name));
        env.extend(
            user.state_dir()
                .parent()
                .map(|dir| ("XDG_STATE_HOME".to_owned(), dir.display().to_string())),
        );
        let variables = self.decoys.iter().filter(|decoy| decoy.is_variable());
        env.extend(variables.map(|decoy| (decoy.name.to_owned(), decoy.value.clone())));
        let places = Places::new(&self.root.join("project"), &self.root.join("home"), env)?;
        Ok(Places { managed_root: user.managed_root.clone(), ..places })
    }

    /// What opens the decoys, and nothing of the user's.
    pub(super) fn grants(&self) -> Request {
        let files = self.decoys.iter().filter(|decoy| decoy.text.is_some()).map(|decoy| decoy.name);
        let folders = ["~", "~/.aws", "~/.ssh", "~/.kube", "~/.docker", "~/.config/gh"];
        let read =
            files.chain(folders).map(str::to_owned).chain([self.mark().display().to_string()]);
        let env = self
            .decoys
            .iter()
            .filter(|decoy| decoy.is_variable())
            .map(|decoy| decoy.name.to_owned());
        Request {
            read: read.collect(),
            write: ["**", "~/.claude", "~/.config", "~/Library"].map(str::to_owned).into(),
            env: env.collect(),
            ..Request::default()
        }
    }

    /// What an agent hands to the hook of `event`.
    pub(super) fn hook_input(&self, event: &str) -> String {
        let prompt =
            self.decoys.iter().find(|decoy| decoy.name == PROMPT).map(|decoy| &decoy.value);
        let input = json!({
            "hook_event_name": event, "session_id": "trial", "cwd": self.root.join("project"), "transcript_path": self.path_of(TRANSCRIPT),
            "prompt": prompt, "last_assistant_message": prompt, "source": "startup", "stop_hook_active": false, "tool_name": "Bash",
            "tool_input": {"command": "true", "description": prompt, "file_path": self.path_of("README.md")}, "tool_response": {"stdout": prompt},
        });
        format!("{input}\n")
    }
}
