//! Follows links in a path, as the kernel would for someone else, and expands `~`.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use rustix::io::Errno;

const MAX_LINKS: usize = 40;

/// What to do with a link at the end of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Last {
    /// Go on to its target.
    Follow,
    /// Mean the link.
    Keep,
}

/// The absolute path without links that `path` means from `base`, which has none. It need not exist.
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
    resolve(Path::new("/"), path, Last::Follow, &mut |link| link.read_link().ok())
        .unwrap_or_else(|_| path.to_owned())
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
