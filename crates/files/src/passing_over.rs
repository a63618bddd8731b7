//! Shows git its index and its exclusions so that it passes over the secret files, which it cannot read.

use std::fs::File;
use std::path::{Path, PathBuf};

use skillcage_git::{Index, Repository};

use crate::access::Access;
use crate::reading::{in_memory, read_file};

const MAX_EXCLUSIONS_BYTES: u64 = 1 << 20;

impl Access {
    /// Whether [`Self::passing_over_secrets`] may have a stand-in for this file.
    pub fn tells_git_what_to_add(&self, path: &Path) -> bool {
        !self.secrets().is_empty()
            && (path.ends_with("index") || path.ends_with("info/exclude"))
            && self.rules.git_path(path).is_some()
    }

    /// The stand-in, and the tracked files that it makes git take for unchanged. `None` if none is needed.
    pub fn passing_over_secrets(&self, path: &Path) -> Option<(File, Vec<&PathBuf>)> {
        let git_path = self.rules.git_path(path).filter(|_| self.tells_git_what_to_add(path))?;
        let repository = Repository::of_git_dir(&git_path.git_dir, self.rules.project.as_deref());
        if git_path.relative != Path::new("index") {
            // A linked work tree has its exclusions in the main repository.
            let projects = self.rules.project.as_deref().and_then(Repository::at);
            let repository =
                projects.filter(|own| own.common_dir == git_path.git_dir).unwrap_or(repository);
            let mut text = read_file(path, MAX_EXCLUSIONS_BYTES).ok()?;
            for (_, relative) in
                self.secrets_of(&repository).filter(|(_, relative)| !relative.contains(&b'\n'))
            {
                text.extend(b"\n/");
                let spelled =
                    |&byte: &u8| if byte == b'/' { vec![byte] } else { vec![b'\\', byte] };
                text.extend(relative.iter().flat_map(spelled));
            }
            text.push(b'\n');
            return Some((in_memory(&text).ok()?, Vec::new()));
        }
        // Nearly always git tracks none of them, and then the index need not be read again.
        self.secrets_of(&repository).find(|(secret, _)| self.was_in_index(secret))?;
        let (time, mut index) = (path.metadata().ok()?.modified().ok()?, repository.index()?);
        let mut passed_over = Vec::new();
        for (secret, relative) in self.secrets_of(&repository) {
            if !index.get(relative).any(|entry| entry.is_overlooked())
                && index.assume_unchanged(relative, true)
            {
                passed_over.push(secret);
            }
        }
        let file = in_memory(&index.encode(Some)?).ok()?;
        // git compares the files' times with the index's own.
        file.set_modified(time).ok()?;
        Some((file, passed_over))
    }

    /// Takes out of an index that git has written what the stand-in had put in.
    pub fn stop_passing_over(
        &self,
        repository: &Repository,
        new: &mut Index,
        real: Option<&Index>,
    ) {
        for (_, relative) in self.secrets_of(repository) {
            if real.is_some_and(|real| real.get(relative).any(|entry| !entry.is_overlooked())) {
                new.assume_unchanged(relative, false);
            }
        }
    }

    /// Each with its path from the work tree's root.
    fn secrets_of(&self, repository: &Repository) -> impl Iterator<Item = (&PathBuf, &[u8])> {
        self.secrets().iter().filter_map(|secret| {
            Some((
                secret,
                secret.strip_prefix(&repository.work_tree).ok()?.as_os_str().as_encoded_bytes(),
            ))
        })
    }
}
