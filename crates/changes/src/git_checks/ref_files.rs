//! Works out how refs would move if some of the files that hold them were replaced.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use skillcage_files::{Stamp, read_file};
use skillcage_git::{Git, ObjectFormat, RefMove, RefValue, Refs, Repository, parse_packed_refs};
use skillcage_grants::GitFile;

use super::MAX_CHECKED_BYTES;

const TABLE_LIST: &str = "reftable/tables.list";
/// What a repository with tables has in the places where older versions of git look.
const TABLE_STUBS: &[(&str, &str)] = &[
    ("HEAD", "ref: refs/heads/.invalid\n"),
    ("refs/heads", "this repository uses the reftable format\n"),
];

/// The new content of each file, by its path from the git directory. `None` removes it.
pub(crate) type Replaced = BTreeMap<PathBuf, Option<Vec<u8>>>;

type Packed = BTreeMap<Vec<u8>, RefValue>;

/// Keeps the packed refs, since a fetch moves many refs one by one.
#[derive(Default)]
pub(crate) struct RefFiles {
    packed: Option<(PathBuf, Option<Stamp>, Packed)>,
}

fn damaged(relative: &Path) -> io::Error {
    io::Error::other(format!("it damages {}", relative.display()))
}

impl RefFiles {
    /// `scratch` is a folder to work in. An error says what is held against the files.
    pub(crate) fn moves(
        &mut self,
        repository: &Repository,
        replaced: &Replaced,
        scratch: &Path,
    ) -> io::Result<Vec<RefMove>> {
        if Git::at(&repository.common_dir).has_tables() {
            return moves_in_tables(repository, replaced, scratch);
        }
        let git_dir = &repository.git_dir;
        let packed = self.packed(git_dir)?;
        let repacked = match replaced.get(Path::new("packed-refs")) {
            Some(content) => Some(
                parse_packed_refs(content.as_deref().unwrap_or_default())
                    .ok_or_else(|| damaged("packed-refs".as_ref()))?,
            ),
            None => None,
        };
        let loose = replaced.keys().filter(|relative| GitFile::of(relative) == GitFile::Ref);
        let mut names: BTreeSet<&[u8]> =
            loose.map(|relative| relative.as_os_str().as_bytes()).collect();
        if let Some(repacked) = &repacked {
            let all = packed.keys().chain(repacked.keys());
            names.extend(
                all.filter(|name| packed.get(*name) != repacked.get(*name)).map(Vec::as_slice),
            );
        }
        let mut moves = Vec::new();
        for name in names {
            let relative = Path::new(std::ffi::OsStr::from_bytes(name));
            let on_disk = read_file(&git_dir.join(relative), 4096)
                .ok()
                .and_then(|content| RefValue::parse(&content));
            let new_loose = match replaced.get(relative) {
                Some(Some(content)) => {
                    Some(RefValue::parse(content).ok_or_else(|| damaged(relative))?)
                }
                Some(None) => None,
                None => on_disk.clone(),
            };
            let old = on_disk.or_else(|| packed.get(name).cloned());
            let new = new_loose.or_else(|| repacked.as_ref().unwrap_or(packed).get(name).cloned());
            if old != new {
                moves.push(RefMove { name: String::from_utf8_lossy(name).into_owned(), old, new });
            }
        }
        Ok(moves)
    }

    fn packed(&mut self, git_dir: &Path) -> io::Result<&Packed> {
        let file = git_dir.join("packed-refs");
        let stamp = Stamp::at(&file);
        let known = self.packed.take().filter(|(path, known, _)| *path == file && *known == stamp);
        let packed = match known {
            Some((.., packed)) => packed,
            None if stamp.is_none() => Packed::new(),
            None => parse_packed_refs(&read_file(&file, MAX_CHECKED_BYTES)?)
                .ok_or_else(|| io::Error::other("packed-refs cannot be read"))?,
        };
        Ok(&self.packed.insert((file, stamp, packed)).2)
    }
}

fn moves_in_tables(
    repository: &Repository,
    replaced: &Replaced,
    scratch: &Path,
) -> io::Result<Vec<RefMove>> {
    for (relative, content) in replaced {
        let is_stub = |(name, stub): &(&str, &str)| {
            relative == Path::new(name) && content.as_deref() == Some(stub.as_bytes())
        };
        if !relative.starts_with("reftable")
            && content.is_some()
            && !TABLE_STUBS.iter().any(is_stub)
        {
            return Err(damaged(relative));
        }
    }
    let before = refs_in_tables(repository, &Replaced::new(), scratch)?;
    Ok(RefMove::between(&before, &refs_in_tables(repository, replaced, scratch)?))
}

/// git reads them, in a repository that is made for the purpose and has nothing else.
fn refs_in_tables(
    repository: &Repository,
    replaced: &Replaced,
    scratch: &Path,
) -> io::Result<Refs> {
    let content_of = |relative: &Path| match replaced.get(relative) {
        Some(content) => content.clone(),
        None => read_file(&repository.git_dir.join(relative), MAX_CHECKED_BYTES).ok(),
    };
    let dir = tempfile::tempdir_in(scratch)?;
    let list = content_of(TABLE_LIST.as_ref()).unwrap_or_default();
    for folder in ["objects", "refs", "reftable"] {
        std::fs::create_dir(dir.path().join(folder))?;
    }
    for name in String::from_utf8_lossy(&list).lines() {
        let relative = Path::new("reftable").join(name);
        let is_table = !name.contains('/') && GitFile::of(&relative) == GitFile::RefTable;
        let table = content_of(&relative)
            .filter(|_| is_table)
            .ok_or_else(|| damaged(TABLE_LIST.as_ref()))?;
        std::fs::write(dir.path().join(relative), table)?;
    }
    let format = if repository.object_format() == ObjectFormat::Sha256 { "sha256" } else { "sha1" };
    let config = format!(
        "[core]\nrepositoryformatversion = 1\nbare = true\n[extensions]\nobjectformat = {format}\nrefstorage = reftable\n"
    );
    for (name, content) in TABLE_STUBS.iter().copied().chain([("config", config.as_str())]) {
        std::fs::write(dir.path().join(name), content)?;
    }
    std::fs::write(dir.path().join(TABLE_LIST), list)?;
    Git::at(dir.path()).refs()
}
