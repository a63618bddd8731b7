//! Puts a fetched skill where an agent finds it, whole or not at all.

use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use skillcage_engine::skill::{Bundle, BundleEntry, Candidate, InputError};
use skillcage_engine::{Places, Skill, pinned_contents};

use crate::reviewed::Reviewed;
use crate::source::Source;

const MAX_LISTED: usize = 30;
const DRAFT_PREFIX: &str = ".skillcage-draft-";
const MAX_DRAFT_AGE: std::time::Duration = std::time::Duration::from_secs(600);

/// Copies all that an approval would pin. `to` is the new name of `root`.
pub(crate) fn copy_bundle(root: &Path, to: &Path) -> io::Result<()> {
    let bundle = Bundle::pinned(root, usize::MAX).map_err(io::Error::other)?;
    for (relative, entry) in &bundle.entries {
        let path = if root.is_dir() { to.join(relative) } else { to.to_owned() };
        std::fs::create_dir_all(path.parent().unwrap_or(&path))?;
        match entry {
            BundleEntry::Link(target) => std::os::unix::fs::symlink(target, path)?,
            BundleEntry::File { executable, .. } => {
                let mut copy = std::fs::File::options()
                    .write(true)
                    .create_new(true)
                    .mode(if *executable { 0o755 } else { 0o644 })
                    .open(path)?;
                io::copy(&mut bundle.reader(relative).map_err(io::Error::other)?, &mut copy)?;
            }
        }
    }
    Ok(())
}

/// A folder beside the skills' own, on the same file system and out of an agent's sight.
fn draft_beside(target: &Path) -> io::Result<tempfile::TempDir> {
    let skills = target.parent().unwrap_or(target);
    std::fs::create_dir_all(skills)?;
    let real = skills.canonicalize()?;
    let folder = real.parent().unwrap_or(skills);
    // A kill leaves its draft behind, and no installation takes that long.
    let is_left = |found: &std::fs::DirEntry| {
        found.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes())
            && found
                .metadata()
                .and_then(|draft| draft.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > MAX_DRAFT_AGE))
    };
    folder
        .read_dir()?
        .flatten()
        .filter(is_left)
        .for_each(|draft| _ = std::fs::remove_dir_all(draft.path()));
    tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(folder)
}

/// Takes an installed skill away in one step.
pub fn uninstall(target: &Path) -> Result<(), InputError> {
    draft_beside(target)
        .and_then(|draft| std::fs::rename(target, draft.path().join("old")))
        .map_err(|error| InputError::in_file(target, error))
}

impl Reviewed {
    /// The one skill that `source` is or holds, in a folder of the name that it will have.
    pub fn fetch_skill(mut source: Source, places: &Places) -> Result<Self, InputError> {
        let mut fetched = Self::fetch(&source)?;
        if Candidate::at(&fetched.root).is_err() {
            let bundle = Bundle::open(&fetched.root, |_| false)?;
            let files = bundle
                .entries
                .iter()
                .map(|(path, _)| path)
                .filter(|path| path.ends_with("SKILL.md"));
            let dirs: Vec<_> = files.filter_map(|file| file.parent()).collect();
            let within = |dir: &Path| Source {
                path: Path::new(&source.path).join(dir).display().to_string(),
                ..source.clone()
            };
            let [only] = dirs[..] else {
                let choices: String = dirs
                    .iter()
                    .take(MAX_LISTED)
                    .map(|dir| format!("\n  {}", within(dir)))
                    .collect();
                let message = if dirs.is_empty() {
                    "holds no SKILL.md".into()
                } else {
                    format!("holds {} skills; name one, such as:{choices}", dirs.len())
                };
                return Err(InputError::in_file(&fetched.source, skillcage_engine::mask(&message)));
            };
            source = within(only);
            fetched = Self::fetch(&source)?;
        }
        let declared =
            Skill::load(&Candidate::at(&fetched.root)?, places)?.frontmatter.text("name");
        let is_plain = |name: &String| {
            name.starts_with(char::is_alphanumeric)
                && name.len() <= 200
                && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        let name = declared.filter(is_plain).or(Some(fetched.name.clone()).filter(is_plain));
        fetched.renamed(&name.ok_or_else(|| {
            InputError::in_file(source.name(), "has no name that a folder could have")
        })?)
    }

    fn renamed(mut self, name: &str) -> Result<Self, InputError> {
        let root = self.root.with_file_name(name);
        std::fs::rename(&self.root, &root)
            .map_err(|error| InputError::in_file(&self.source, error))?;
        (self.root, self.name) = (root, name.to_owned());
        Ok(self)
    }

    /// Puts the bytes that have this `digest` at `target`, in the place of what is there. Gives its real path.
    pub fn install(&self, digest: &str, target: &Path) -> Result<PathBuf, InputError> {
        let put = || {
            let draft = draft_beside(target)?;
            let new = draft.path().join("new");
            copy_bundle(&self.root, &new)?;
            if pinned_contents(&new, None).map_err(io::Error::other)?.digest != digest {
                return Err(io::Error::other("the copy differs from what was reviewed"));
            }
            let flags = if target.exists() {
                rustix::fs::RenameFlags::EXCHANGE
            } else {
                rustix::fs::RenameFlags::NOREPLACE
            };
            rustix::fs::renameat_with(rustix::fs::CWD, &new, rustix::fs::CWD, target, flags)?;
            target.canonicalize()
        };
        put().map_err(|error| InputError::in_file(target, error))
    }
}
