//! Finds the compilers and interpreters that are installed outside the system's directories.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use skillcage_base::{Last, Places, real_path, resolve};

/// Where version managers and installers keep programs, relative to a home.
/// Their download caches are here too, and their settings files are not.
const KNOWN: &[&str] = &[
    ".asdf",
    ".bun/bin",
    ".cargo/bin",
    ".cargo/git",
    ".cargo/registry",
    ".config/mise/config.toml",
    ".gem/ruby",
    ".gradle/caches/modules-2",
    ".gradle/wrapper",
    ".cache/ms-playwright",
    ".cache/pre-commit",
    ".local/share/gem",
    ".m2/repository",
    ".m2/wrapper",
    ".deno/bin",
    ".fnm",
    ".local/lib",
    ".local/pipx/venvs",
    ".local/share/fnm",
    ".local/share/mise",
    ".local/share/pipx/venvs",
    ".local/share/pnpm",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".linuxbrew",
    ".nodenv",
    ".npm-global/bin",
    ".npm-global/lib",
    ".nuget/packages",
    ".nvm",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman/candidates",
    ".tool-versions",
    ".volta",
    "go/bin",
    "go/pkg/mod",
];
/// Each names a toolchain, which must hold the file beside it to be believed.
const ROOT_VARIABLES: &[(&str, &str)] = &[
    ("GOROOT", "bin/go"),
    ("JAVA_HOME", "bin/java"),
    ("NVM_DIR", "nvm.sh"),
    ("PYENV_ROOT", "versions"),
    ("RUSTUP_HOME", "toolchains"),
];
/// A cache that a variable moves: the variable, the path below it, what it must hold to be believed,
/// and its usual place in the home, where the sandbox shows it.
const MOVED_CACHES: &[(&str, &str, &str, &str)] = &[
    ("CARGO_HOME", "git", "CACHEDIR.TAG", ".cargo/git"),
    ("CARGO_HOME", "registry", "CACHEDIR.TAG", ".cargo/registry"),
    ("GOPATH", "pkg/mod", "cache/download", "go/pkg/mod"),
    ("GOMODCACHE", "", "cache/download", "go/pkg/mod"),
    ("GRADLE_USER_HOME", "caches/modules-2", "files-2.1", ".gradle/caches/modules-2"),
];
/// These mark the directory above a `bin` as a virtual environment, a conda prefix, Go or Node.
const PREFIX_MARKS: &[&str] = &["pyvenv.cfg", "conda-meta", "pkg/tool", "lib/node_modules/npm"];
const PREFIX_PARTS: &[&str] = &[
    "bin",
    "include",
    "lib",
    "lib64",
    "libexec",
    "etc/fonts",
    "x86_64-conda-linux-gnu",
    "aarch64-conda-linux-gnu",
    "pkg",
    "share",
    "src/runtime",
    "ssl",
    "go.env",
    "pyvenv.cfg",
];
/// `~/.dotnet` keeps the user's certificates beside these.
const DOTNET_PARTS: &[&str] =
    &["dotnet", "host", "metadata", "packs", "sdk", "sdk-manifests", "shared", "templates"];
const SYSTEM_PREFIXES: &[&str] = &["/usr", "/bin", "/sbin", "/nix/store", "/snap"];

#[derive(Default)]
pub(super) struct Toolchains {
    /// Readable, and their programs may start.
    pub trees: Vec<PathBuf>,
    /// The same, but only where world-readable.
    pub system: Vec<PathBuf>,
    /// The links on the way to them.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// Those that are not in their usual place in the home, by that place.
    pub moved: BTreeMap<PathBuf, PathBuf>,
    /// Every directory of `PATH`.
    pub path_dirs: Vec<PathBuf>,
}

pub(super) fn find(places: &Places, env: &BTreeMap<String, String>) -> Toolchains {
    let project = places.granted_project();
    let in_project = |path: &Path| project.is_some_and(|project| path.starts_with(project));
    let entries: BTreeSet<PathBuf> =
        std::env::split_paths(env.get("PATH").map_or("", String::as_str)).collect();
    let mut found = Toolchains {
        path_dirs: entries.iter().map(|dir| real_path(dir)).collect(),
        ..Toolchains::default()
    };
    let usual = usual_trees(places);
    let mut trees: BTreeSet<PathBuf> = usual.values().cloned().collect();
    trees.extend(ROOT_VARIABLES.iter().filter_map(|(name, mark)| {
        Some(PathBuf::from(env.get(*name)?)).filter(|root| root.join(mark).exists())
    }));

    // The project's author controls what its own directories lead to.
    for (_, dir) in entries
        .iter()
        .zip(&found.path_dirs)
        .filter(|(entry, dir)| !in_project(entry) && !in_project(dir) && dir.is_dir())
    {
        add_path_dir(dir, &places.home, &mut trees, &mut found.system);
    }
    let is_apart = |tree: &PathBuf| {
        places.is_grantable(tree)
            && !project.is_some_and(|project| project.starts_with(tree))
            && !in_project(tree)
    };
    let mut follow = |path: &PathBuf| {
        let mut read_link = |link: &Path| {
            link.read_link()
                .ok()
                .inspect(|target| drop(found.links.insert(link.to_owned(), target.clone())))
        };
        resolve(Path::new("/"), path, Last::Follow, &mut read_link).ok()
    };
    entries.iter().filter(|entry| !in_project(entry)).for_each(|entry| drop(follow(entry)));
    let existing = trees.iter().filter(|tree| tree.exists());
    let ends: Vec<_> = existing.filter_map(follow).filter(is_apart).collect();
    // A link on `PATH` may lead into a conda prefix or a virtual environment, which its program needs.
    let prefixes = ends.iter().filter(|end| end.is_file()).filter_map(|end| end.ancestors().nth(2));
    let prefixes = prefixes.filter(|prefix| {
        PREFIX_MARKS.iter().any(|mark| prefix.join(mark).exists())
            && !places.home.join(".local").starts_with(prefix)
    });
    let parts = prefixes.flat_map(|prefix| {
        PREFIX_PARTS.iter().filter_map(|part| prefix.join(part).canonicalize().ok())
    });
    found.trees = parts.filter(is_apart).chain(ends.iter().cloned()).collect();
    found.moved = usual
        .into_iter()
        .map(|(place, tree)| (place, real_path(&tree)))
        .filter(|(place, end)| ends.contains(end) && *end != places.home.join(place))
        .collect();
    found.system.retain(|tree| !in_project(tree));
    // The sandbox gets no relative entries, but the user's own shell searches them.
    for relative in std::env::split_paths(places.env.get("PATH").map_or("", String::as_str))
        .filter(|dir| dir.is_relative())
    {
        found
            .path_dirs
            .extend([&places.cwd, &places.project].map(|base| real_path(&base.join(&relative))));
    }
    found
}

/// Each of the [`KNOWN`] places that is in use, with where the user keeps it.
fn usual_trees(places: &Places) -> BTreeMap<PathBuf, PathBuf> {
    let in_home = KNOWN.iter().map(|known| (PathBuf::from(known), places.home.join(known)));
    let moved = MOVED_CACHES.iter().filter_map(|(variable, below, mark, place)| {
        let tree = Path::new(places.env.get(*variable)?).join(below);
        (tree.is_absolute() && tree.join(mark).exists()).then(|| (PathBuf::from(place), tree))
    });
    in_home.filter(|(_, tree)| tree.exists()).chain(moved).collect()
}

/// Any folder can be on `PATH`, so only its programs are granted.
fn programs_in(dir: &Path) -> impl Iterator<Item = PathBuf> {
    let is_program = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).filter(is_program)
}

/// Adds what one directory of `PATH` needs to `trees`, or to the `system` trees.
fn add_path_dir(dir: &Path, home: &Path, trees: &mut BTreeSet<PathBuf>, system: &mut Vec<PathBuf>) {
    if SYSTEM_PREFIXES.iter().any(|prefix| dir.starts_with(prefix)) {
        return;
    }
    if let Some(root) =
        dir.ancestors().find(|above| KNOWN.iter().any(|known| above.ends_with(known)))
    {
        trees.insert(root.to_owned());
    } else if let Some(vendor) =
        dir.ancestors().find(|above| above.parent() == Some(Path::new("/opt")))
    {
        system.push(vendor.to_owned());
    } else if let Some(prefix) =
        dir.parent().filter(|prefix| PREFIX_MARKS.iter().any(|mark| prefix.join(mark).exists()))
    {
        if prefix == home || prefix == home.join(".local") {
            trees.extend(programs_in(dir).chain([prefix.join("lib/node_modules")]));
        } else {
            trees.extend(PREFIX_PARTS.iter().map(|part| prefix.join(part)));
        }
    } else if let Some(prefix) = dir.ancestors().nth(2).filter(|prefix| {
        prefix.join("conda-meta").exists() && !home.join(".local").starts_with(prefix)
    }) {
        trees.extend(PREFIX_PARTS.iter().map(|part| prefix.join(part)).chain(programs_in(dir)));
    } else if dir.join("host/fxr").exists() {
        trees.extend(DOTNET_PARTS.iter().map(|part| dir.join(part)));
    } else {
        trees.extend(programs_in(dir));
    }
}
