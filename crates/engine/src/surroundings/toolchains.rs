//! Finds the compilers and interpreters that are installed outside the system's directories.
//!
//! Each program on `PATH` is followed through its links, to the installation that it belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use skillcage_base::{Last, Places, real_path, resolve};

/// What no link leads to: the versions behind a manager's shims, and what an interpreter loads from the home.
const IN_HOME: &[&str] = &[
    ".asdf",
    ".bun/bin",
    ".cache/ms-playwright",
    ".cache/pre-commit",
    ".cargo/bin",
    ".config/mise/config.toml",
    ".config/pypoetry/config.toml",
    ".deno/bin",
    ".fnm",
    ".gem/ruby",
    ".linuxbrew",
    ".local/lib",
    ".local/pipx/venvs",
    ".local/share/fnm",
    ".local/share/gem",
    ".local/share/mise",
    ".local/share/pipx/venvs",
    ".local/share/pnpm/.tools",
    ".local/share/pnpm/global",
    ".local/share/uv/python",
    ".local/share/uv/tools",
    ".local/state/mise/trusted-configs",
    ".nodenv",
    ".nuget/packages",
    ".nvm",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman/candidates",
    ".tool-versions",
    ".volta",
];

/// Each names a toolchain, which must hold the file beside it to be believed.
const ROOT_VARIABLES: &[(&str, &str)] = &[
    ("GOROOT", "bin/go"),
    ("JAVA_HOME", "bin/java"),
    ("NVM_DIR", "nvm.sh"),
    ("PYENV_ROOT", "versions"),
    ("RUSTUP_HOME", "toolchains"),
];

/// These mark the directory above a `bin` as a virtual environment, a conda prefix, Go or Node, wherever it lies.
const PREFIX_MARKS: &[&str] = &["pyvenv.cfg", "conda-meta", "pkg/tool", "lib/node_modules"];
/// Any other directory above a `bin` is an installation if it has one of these, and is in no repository.
const INSTALLED_MARKS: &[&str] = &["lib", "libexec", "share"];
/// What installations consist of. Anything else in there may be the user's own.
#[rustfmt::skip]
const PREFIX_PARTS: &[&str] = &[
    "aarch64-conda-linux-gnu", "bin", "boot", "conf", "etc/fonts", "include", "init.d", "jmods", "lib", "lib64", "libexec",
    "package.json", "pyvenv.cfg", "release", "share", "ssl", "x86_64-conda-linux-gnu",
];
/// Go compiles its own library from source.
const GO_PARTS: &[&str] = &["VERSION", "go.env", "pkg", "src"];
/// `~/.dotnet` keeps the user's certificates beside these.
const DOTNET_PARTS: &[&str] =
    &["dotnet", "host", "metadata", "packs", "sdk", "sdk-manifests", "shared", "templates"];
const SYSTEM_PREFIXES: &[&str] = &["/usr", "/bin", "/sbin", "/lib", "/nix/store", "/snap"];

#[derive(Default)]
pub(super) struct Toolchains {
    /// Readable, and their programs may start.
    pub trees: BTreeSet<PathBuf>,
    /// Trees like `trees`, of which only the world-readable files may be read.
    pub system: BTreeSet<PathBuf>,
    /// The links on the way to them.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// The toolchains that are not in their usual place in the home, by that place.
    pub moved: BTreeMap<PathBuf, PathBuf>,
    /// Every directory of `PATH`.
    pub path_dirs: Vec<PathBuf>,
}

struct Search<'a> {
    places: &'a Places,
    found: Toolchains,
    /// The folders of programs that have been looked at.
    visited: BTreeSet<PathBuf>,
}

/// `env` is what the commands will get.
pub(super) fn find(places: &Places, env: &BTreeMap<String, String>) -> Toolchains {
    let mut search = Search { places, found: Toolchains::default(), visited: BTreeSet::new() };
    for usual in IN_HOME.iter().map(Path::new) {
        let path = places.home.join(usual);
        if let Some(end) =
            path.exists().then(|| search.add_tree(&path)).flatten().filter(|end| *end != path)
        {
            search.found.moved.insert(usual.to_owned(), end);
        }
    }
    for (name, mark) in ROOT_VARIABLES {
        if let Some(root) = env.get(*name).map(Path::new).filter(|root| root.join(mark).exists()) {
            search.add_tree(root);
        }
    }
    let entries: BTreeSet<_> =
        std::env::split_paths(env.get("PATH").map_or("", String::as_str)).collect();
    for entry in &entries {
        search.found.path_dirs.push(real_path(entry));
        // The project's author controls what its own directories lead to.
        if let Some(dir) = search.follow(entry).filter(|dir| dir.is_dir() && !is_system(dir)) {
            search.add_path_dir(&dir);
        }
    }
    // The sandbox gets no relative entries, but the user's own shell searches them.
    let own_entries = std::env::split_paths(places.env.get("PATH").map_or("", String::as_str));
    for relative in own_entries.filter(|dir| dir.is_relative()) {
        let bases = [&places.cwd, &places.project];
        search.found.path_dirs.extend(bases.map(|base| real_path(&base.join(&relative))));
    }
    search.found
}

fn is_system(path: &Path) -> bool {
    SYSTEM_PREFIXES.iter().any(|prefix| path.starts_with(prefix))
}

impl Search<'_> {
    fn in_project(&self, path: &Path) -> bool {
        self.places.granted_project().is_some_and(|project| path.starts_with(project))
    }

    /// Where `path` leads, if that is outside the project. The links on the way are kept.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let mut hops = Vec::new();
        let mut read_link = |link: &Path| {
            link.read_link().ok().inspect(|target| hops.push((link.to_owned(), target.clone())))
        };
        let end = resolve(Path::new("/"), path, Last::Follow, &mut read_link).ok()?;
        let passes_project =
            self.in_project(&end) || hops.iter().any(|(link, _)| self.in_project(link));
        (!passes_project).then(|| self.found.links.extend(hops)).map(|()| end)
    }

    fn is_covered(&self, path: &Path) -> bool {
        is_system(path) || path.ancestors().any(|above| self.found.trees.contains(above))
    }

    /// Gives its real path, unless granting it would open the project's parent, the home or a credential.
    fn add_tree(&mut self, path: &Path) -> Option<PathBuf> {
        let places = self.places;
        let holds = |end: &PathBuf| {
            places.granted_project().is_some_and(|project| project.starts_with(end))
        };
        let end = self
            .follow(path)
            .filter(|end| end.exists() && places.is_grantable(end) && !holds(end))?;
        if !self.is_covered(&end) {
            self.found.trees.insert(end.clone());
        }
        Some(end)
    }

    /// Any folder can be on `PATH`, so unless it belongs to an installation, only its programs are granted.
    fn add_path_dir(&mut self, dir: &Path) {
        self.add_installation_around(dir, false);
        let is_covered =
            self.is_covered(dir) || self.found.system.iter().any(|tree| dir.starts_with(tree));
        for entry in dir.read_dir().into_iter().flatten().flatten() {
            let is_link = entry.file_type().is_ok_and(|kind| kind.is_symlink());
            // Most links in an installation are other names for the program beside them.
            let leads_away =
                || entry.path().read_link().is_ok_and(|target| target.components().count() > 1);
            if is_covered && !(is_link && leads_away()) {
                continue;
            }
            let is_program =
                |file: std::fs::Metadata| file.is_file() && file.permissions().mode() & 0o111 != 0;
            if entry.path().metadata().is_ok_and(is_program)
                && let Some(end) = self.follow(&entry.path())
            {
                let is_nested =
                    dir.parent().is_some_and(|prefix| is_covered && end.starts_with(prefix));
                self.add_installation_around(end.parent().unwrap_or(&end), is_nested);
                self.add_tree(&end);
            }
        }
    }

    /// `dir` holds a program. `is_nested` says that it lies within another installation.
    fn add_installation_around(&mut self, dir: &Path, is_nested: bool) {
        if self.is_covered(dir) || !self.visited.insert(dir.to_owned()) {
            return;
        }
        let prefix = dir.parent().unwrap_or(dir);
        let has_any = |marks: &[&str]| marks.iter().any(|mark| prefix.join(mark).exists());
        let is_shared = self.places.home.join(".local").starts_with(prefix);
        let in_repository = || {
            let mut above =
                prefix.ancestors().take_while(|above| !self.places.home.starts_with(above));
            above.any(|above| above.join(".git").exists())
        };
        if let Some(manager) =
            dir.ancestors().find(|above| IN_HOME.iter().any(|known| above.ends_with(known)))
        {
            self.add_tree(manager);
        } else if let Some(vendor) =
            dir.ancestors().find(|above| above.parent() == Some(Path::new("/opt")))
        {
            self.found.system.insert(vendor.to_owned());
        } else if let Some(packages) =
            dir.ancestors().filter(|above| above.ends_with("node_modules")).last()
        {
            self.add_tree(packages);
        } else if dir.join("host/fxr").exists() {
            self.add_parts(dir, DOTNET_PARTS);
        } else if is_shared {
            self.add_parts(prefix, &["lib/node_modules"]);
        } else if (has_any(PREFIX_MARKS) && !prefix.join(".git").exists())
            || is_nested
            || (dir.ends_with("bin") && has_any(INSTALLED_MARKS) && !in_repository())
        {
            let is_go = is_nested || has_any(&["pkg/tool"]);
            self.add_parts(prefix, PREFIX_PARTS);
            self.add_parts(prefix, if is_go { GO_PARTS } else { &[] });
            self.add_base_interpreter(prefix);
        } else if let Some(conda) =
            prefix.parent().filter(|above| above.join("conda-meta").exists())
        {
            self.add_installation_around(&conda.join("bin"), false);
        }
    }

    fn add_parts(&mut self, root: &Path, parts: &[&str]) {
        let stays_within = |part: &PathBuf| {
            part.canonicalize().is_ok_and(|real| real.starts_with(real_path(root)))
        };
        for part in parts.iter().map(|part| root.join(part)).filter(stays_within) {
            self.add_tree(&part);
        }
    }

    /// A virtual environment has no standard library of its own.
    fn add_base_interpreter(&mut self, prefix: &Path) {
        let python = prefix.join("bin/python");
        if let Some(end) =
            prefix.join("pyvenv.cfg").exists().then(|| self.follow(&python)).flatten()
        {
            self.add_installation_around(end.parent().unwrap_or(&end), false);
        }
    }
}
