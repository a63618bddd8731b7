//! Notes on files that a call was refused.

use std::path::Path;

use rustix::fs::Access;
use skillcage_git::Repository;
use skillcage_grants::secrets::has_secret_name;
use skillcage_grants::{Denial, FileReason, is_temporary_name};

use super::{Note, Notes, quoted};
use crate::globs::{literal_glob, stored_glob};
use crate::summary::shown_path;

/// What was refused.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Refused {
    Reading,
    Running,
    Writing,
    /// The write succeeded in a preview, and goes no further.
    Keeping,
}

const PRIVATE_KEY_ENDINGS: &[&str] = &[".key", ".pem", ".p12", ".pfx", ".ppk"];

impl Notes<'_> {
    /// `all` tells whether a folder would serve better than this one file.
    pub(super) fn on_file(
        &self,
        refused: Refused,
        path: &str,
        reason: &FileReason,
        all: &[&Denial],
    ) -> Note {
        if Path::new(path).starts_with(self.places.home.join(".config/gh")) {
            return Note {
                text: "blocked gh's own sign-in".into(),
                flags: Some(self.github_grant()),
            };
        }
        let (start, writes) = match refused {
            Refused::Reading => ("blocked reading", false),
            Refused::Running => ("blocked running", false),
            Refused::Writing => ("blocked writing", true),
            Refused::Keeping => ("dropped the change to", true),
        };
        let (why, flags) = self.cause_and_flags(path, writes, reason, all);
        Note { text: format!("{start} {}{why}", self.shown(path)), flags }
    }

    /// The flag that opens `path`. A question offers it too, unless one keystroke should not give that much.
    fn flag_for(&self, path: &Path, writes: bool, reason: &FileReason) -> String {
        let is_guarded = matches!(reason, FileReason::Secret | FileReason::Protected);
        if !(is_guarded || (writes && self.has_asked_about_writes)) {
            let glob = stored_glob(path, self.places);
            self.want(
                |request| {
                    if writes { request.write.push(glob) } else { request.read.push(glob) }
                },
            );
        }
        let flag = if writes { "--allow-write" } else { "--allow-read" };
        format!("{flag} {}", quoted(&literal_glob(&shown_path(path, self.places))))
    }

    fn flags_for_pushing(&self, remote: &Path) -> String {
        self.want(|request| request.write.push(stored_glob(remote, self.places)));
        let glob = quoted(&literal_glob(&shown_path(remote, self.places)));
        format!("--allow-write {glob} {}", self.named_grant("git-write"))
    }

    /// The end of the note's sentence, and the flags that would help.
    fn cause_and_flags(
        &self,
        path: &str,
        writes: bool,
        reason: &FileReason,
        all: &[&Denial],
    ) -> (String, Option<String>) {
        let (shown, real) = (self.shown(path), Path::new(path));
        let grant = |path: &Path| Some(self.flag_for(path, writes, reason));
        let is_credential =
            self.places.credentials.iter().any(|credential| real.starts_with(credential));
        let name = real.file_name().unwrap_or_default().as_encoded_bytes();
        let is_key = name.starts_with(b"id_")
            || PRIVATE_KEY_ENDINGS.iter().any(|end| name.ends_with(end.as_bytes()));
        let plain = |why: &str| (why.to_owned(), None);
        match reason {
            FileReason::Rule(rule) => (format!(": it is denied by {rule}"), None),
            _ if is_credential || (*reason == FileReason::NotGranted && has_secret_name(name)) => {
                plain(", which holds credentials")
            }
            FileReason::NotGranted if real.starts_with("/proc") => plain("; no grant allows it"),
            FileReason::NotGranted if let Some(remote) = self.pushed_to(real) => {
                (String::new(), Some(self.flags_for_pushing(remote)))
            }
            FileReason::NotGranted if self.places.home.starts_with(real) => {
                plain("; only folders within it should be granted")
            }
            FileReason::NotGranted | FileReason::NotApplied | FileReason::GitData => self
                .worth_granting(self.folder_to_grant(real, all), writes)
                .map_or_else(plain, |path| (String::new(), grant(path))),
            FileReason::Cache => (", a cache".into(), Some(self.write_grant("project-write"))),
            FileReason::Secret if is_key => plain(", a private key"),
            FileReason::Secret if writes => (
                ", a secret file".into(),
                grant(real)
                    .map(|write| format!("{write} --allow-read {}", quoted(&literal_glob(&shown)))),
            ),
            FileReason::Secret => (", a secret file, which reads as empty".into(), grant(real)),
            FileReason::Protected => {
                (", a protected path that only a grant of that very file opens".into(), grant(real))
            }
            FileReason::Objection(words) => (
                format!(
                    ", since {words}; only the user can agree to that, when asked at a terminal or in an agent"
                ),
                None,
            ),
            FileReason::Reserved => plain("; no grant allows it"),
            FileReason::NotOwned | FileReason::Unseen => {
                (", which this skill did not create or which has changed since".into(), grant(real))
            }
            FileReason::NotSaved(cause) => (
                format!(
                    ", since what is there could not be saved for `undo`: {cause}; `skillcage storage` frees room"
                ),
                None,
            ),
            FileReason::TooLong => plain(": its path is too long to store"),
            FileReason::HardLinked => {
                plain(", which has other hard links and is open in another program")
            }
            FileReason::Mode => plain(
                ": its owner and mode forbid it, even to root; run skillcage as the project's owner",
            ),
            FileReason::LinkTarget(target) => (
                format!(
                    " as a link to {}, which is closed or is reached by a `..` after a name",
                    self.shown(target)
                ),
                None,
            ),
            FileReason::Special => plain(": devices, FIFOs and sockets are closed outside $TMPDIR"),
            FileReason::NewProgram => plain(
                ": a new program in /tmp, or in a folder above a closed file, cannot start in the call that made it; use $TMPDIR or its interpreter",
            ),
        }
    }

    /// The bare repository around `path`, if the line pushes. Reading it is only the first thing that a push needs.
    fn pushed_to<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let is_bare = |dir: &&Path| {
            dir.join("HEAD").is_file() && dir.join("objects").is_dir() && !dir.ends_with(".git")
        };
        path.ancestors().find(is_bare).filter(|_| self.line.contains(" push"))
    }

    /// `path` or the folder above its random name. The error says why no grant would help.
    fn worth_granting<'p>(&self, path: &'p Path, writes: bool) -> Result<&'p Path, &'static str> {
        let is_random = |above: &&Path| {
            above.file_name().is_some_and(|name| is_random_name(&name.to_string_lossy()))
        };
        let random = path
            .ancestors()
            .take_while(|above| !above.exists() || *above == path)
            .filter(is_random)
            .last();
        let lasting = random.filter(|_| writes).and_then(Path::parent).unwrap_or(path);
        let nearest = lasting.ancestors().find(|above| above.exists()).unwrap_or(lasting);
        let wanted = if writes { Access::WRITE_OK } else { Access::READ_OK };
        if rustix::fs::access(nearest, wanted).is_err() {
            Err(", which you could not do either")
        } else if lasting != path
            && (!self.places.is_grantable(lasting) || lasting == Path::new("/tmp"))
        {
            Err(", a temporary name that no grant can foresee; $TMPDIR is open")
        } else if lasting.iter().count() <= 2 {
            Err("; nothing at the top of the disk should be granted")
        } else {
            Ok(lasting)
        }
    }

    /// A tool that needs one file of its own folder, or of a repository, needs the others next.
    fn folder_to_grant<'p>(&self, path: &'p Path, all: &[&Denial]) -> &'p Path {
        let home = &self.places.home;
        let is_shared = |dir: &Path| {
            home.starts_with(dir)
                || [".cache", ".claude", ".config", ".local", ".local/share"]
                    .iter()
                    .any(|name| dir == home.join(name))
        };
        let is_tools_own = |dir: &&Path| {
            dir.parent().is_some_and(|above| {
                is_shared(above)
                    && above.starts_with(home)
                    && (above != home
                        || dir
                            .file_name()
                            .is_some_and(|name| name.as_encoded_bytes().starts_with(b".")))
            })
        };
        let is_projects = |dir: &Path| {
            Repository::at(&self.places.project).is_some_and(|own| own.common_dir == dir)
        };
        let is_repository = |dir: &&Path| {
            (dir.join("HEAD").is_file() && dir.join("objects").is_dir() && !dir.ends_with(".git"))
                || (dir.join(".git").exists() && !self.places.project.starts_with(dir))
                || (dir.ends_with(".git") && is_projects(dir))
        };
        let has_others = |dir: &&Path| {
            all.iter().any(|denial| matches!(denial, Denial::Read { path: other, .. } | Denial::Write { path: other, .. } if Path::new(other) != path && Path::new(other).parent() == Some(dir)))
        };
        let mut folders = path.ancestors().skip(1).filter(|dir| {
            !is_shared(dir) && self.places.is_grantable(dir) && dir.iter().count() > 2
        });
        // git needs a repository whole, and any other program only the file that it has named.
        let is_for_git = self.line.contains("git ")
            || path.iter().any(|name| name == ".git" || name == "objects" || name == "HEAD");
        let repository = folders.clone().find(is_repository).filter(|_| is_for_git);
        repository
            .or_else(|| folders.find(|dir| is_tools_own(dir) || has_others(dir)))
            .unwrap_or(path)
    }
}

/// Whether a part of it mixes letters and digits as no person would.
fn is_random_name(name: &str) -> bool {
    let is_mixed = |part: &str| {
        let class = |c: char| (c.is_ascii_digit(), c.is_ascii_uppercase());
        let changes =
            part.chars().zip(part.chars().skip(1)).filter(|(a, b)| class(*a) != class(*b)).count();
        part.len() >= 6 && changes >= 3 && part.contains(|c: char| c.is_ascii_digit())
    };
    is_temporary_name(name.trim_start_matches('_').as_bytes())
        || name.split(|c: char| !c.is_ascii_alphanumeric()).any(is_mixed)
}
