//! Follows the links in a path as the kernel would, and expands `~`. It looks at links and folders, and changes nothing.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

const MAX_LINKS: usize = 40;

/// What to do with a link at the end of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Last {
    /// Go on to its target.
    Follow,
    /// Stop at the link itself.
    Keep,
}

/// The absolute path without links that `path` means from `base`, which must have no links. The result need not exist.
pub fn resolve(
    base: &Path,
    path: &Path,
    last: Last,
    read_link: &mut dyn FnMut(&Path) -> Option<PathBuf>,
) -> Result<PathBuf, Errno> {
    let reversed = |path: &Path| {
        path.components().rev().map(|part| part.as_os_str().to_owned()).collect::<Vec<OsString>>()
    };
    let mut resolved = base.to_owned();
    let mut pending = reversed(path);
    let mut links = 0;
    while let Some(part) = pending.pop() {
        match Path::new(&part).components().next() {
            Some(Component::ParentDir) if !resolved.is_dir() => return Err(Errno::NOENT),
            Some(Component::ParentDir) => drop(resolved.pop()),
            Some(Component::RootDir) => resolved = "/".into(),
            Some(Component::Normal(name)) => {
                resolved.push(name);
                if (last == Last::Follow || !pending.is_empty())
                    && let Some(target) = read_link(&resolved)
                {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(Errno::LOOP);
                    }
                    resolved.pop();
                    pending.extend(reversed(&target));
                }
            }
            _ => {}
        }
    }
    Ok(resolved)
}

/// The absolute `path` without links, whether or not it exists.
pub fn real_path(path: &Path) -> PathBuf {
    if has_no_links(path) {
        return path.components().collect();
    }
    resolve(Path::new("/"), path, Last::Follow, &mut |link| link.read_link().ok())
        .unwrap_or_else(|_| path.to_owned())
}

/// Whether `path` is known to have no links. One system call tells this of most paths, where resolving takes one for each name.
#[cfg(target_os = "linux")]
fn has_no_links(path: &Path) -> bool {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    let open = || {
        openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)
    };
    path.is_absolute()
        && path.components().all(|part| part != Component::ParentDir)
        && matches!(open(), Ok(_) | Err(Errno::NOENT))
}

#[cfg(not(target_os = "linux"))]
fn has_no_links(_: &Path) -> bool {
    false
}

/// Whether `path` is `tree` or lies below it.
/// [`Path::starts_with`] says the same, but is slow for a question that each write asks many times.
pub fn is_within(path: &Path, tree: &Path) -> bool {
    let (own, other) = (path.as_os_str().as_encoded_bytes(), tree.as_os_str().as_encoded_bytes());
    let common = own.iter().zip(other).take_while(|(a, b)| a == b).count();
    match (own.get(common), other.get(common)) {
        (None | Some(b'/'), None) if common > 0 => true,
        (Some(a), Some(b)) if ![a, b].iter().any(|byte| b"/.".contains(byte)) => false,
        _ => path.starts_with(tree),
    }
}

/// What follows a leading `~`, `$HOME` or `${HOME}`, if `path` starts with one.
pub fn strip_home(path: &Path) -> Option<&Path> {
    ["~", "$HOME", "${HOME}"].into_iter().find_map(|spelling| path.strip_prefix(spelling).ok())
}

/// `path` as people write it: under the home, absolute, or else from `base`.
pub fn expand_home(path: impl AsRef<Path>, home: &Path, base: &Path) -> PathBuf {
    let path = path.as_ref();
    strip_home(path).map_or_else(|| base.join(path), |rest| home.join(rest)).components().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_within_agrees_with_the_standard_library() {
        let spellings = |length: u32| {
            let letter =
                |number: usize, place: u32| ['/', '.', 'a', 'b'][number / 4_usize.pow(place) % 4];
            (0..4_usize.pow(length)).map(move |number| {
                String::from_iter((0..length).map(|place| letter(number, place)))
            })
        };
        let paths: Vec<_> = (0..=4).flat_map(spellings).map(PathBuf::from).collect();
        for (path, tree) in paths.iter().flat_map(|path| paths.iter().map(move |tree| (path, tree)))
        {
            assert_eq!(is_within(path, tree), path.starts_with(tree), "{path:?} {tree:?}");
        }
    }
}
