//! The download and build caches of the user's tools. A command works from them, and never changes them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use skillcage_base::{Places, real_path};
use skillcage_grants::ToolCache;
use skillcage_policy::Surroundings;

use super::mirrors::npm_setting;

struct CachingTool {
    /// A command uses the tool if it names one of these programs or one of these files is there.
    names: &'static [&'static str],
    caches: &'static [CacheLocation],
}

struct CacheLocation {
    /// Relative to the home.
    usual: &'static str,
    /// Each variable that moves it, with the path below that variable's folder. The first that is set counts.
    moved_by: &'static [(&'static str, &'static str)],
    /// Whether programs run from there, so that it is readable even to a command that does not use the tool.
    holds_programs: bool,
}

const fn cache(usual: &'static str, moved_by: &'static [(&str, &str)]) -> CacheLocation {
    CacheLocation { usual, moved_by, holds_programs: false }
}

const fn store(usual: &'static str, moved_by: &'static [(&str, &str)]) -> CacheLocation {
    CacheLocation { usual, moved_by, holds_programs: true }
}

const BUN_CACHE: &str = ".bun/install/cache";
const GO_MODULES: &str = "go/pkg/mod";
const PNPM_STORE: &str = ".local/share/pnpm/store";
const PNPM_STORE_VARIABLE: &str = "pnpm_config_store_dir";
const COREPACK: CacheLocation = cache(".cache/node/corepack", &[("COREPACK_HOME", "")]);

#[rustfmt::skip]
const TOOLS: &[CachingTool] = &[
    CachingTool { names: &["bun", "bunx", "bun.lock", "bun.lockb"], caches: &[
        cache(BUN_CACHE, &[("BUN_INSTALL_CACHE_DIR", ""), ("BUN_INSTALL", "install/cache"), ("XDG_CACHE_HOME", BUN_CACHE)]),
    ] },
    CachingTool { names: &["cargo", "Cargo.toml"], caches: &[
        store(".cargo/git", &[("CARGO_HOME", "git")]),
        store(".cargo/registry", &[("CARGO_HOME", "registry")]),
    ] },
    CachingTool { names: &["go", "go.mod", "go.work"], caches: &[
        store(GO_MODULES, &[("GOMODCACHE", ""), ("GOPATH", "pkg/mod")]),
        cache(".cache/go-build", &[("GOCACHE", "")]),
    ] },
    CachingTool { names: &["gradle", "gradlew", "build.gradle", "build.gradle.kts"], caches: &[
        store(".gradle/caches/modules-2", &[("GRADLE_USER_HOME", "caches/modules-2")]),
        store(".gradle/jdks", &[("GRADLE_USER_HOME", "jdks")]),
        store(".gradle/wrapper", &[("GRADLE_USER_HOME", "wrapper")]),
    ] },
    CachingTool { names: &["mvn", "mvnw", "pom.xml"], caches: &[store(".m2/repository", &[]), store(".m2/wrapper", &[])] },
    CachingTool { names: &["npm", "npx"], caches: &[cache(".npm/_cacache", &[("npm_config_cache", "_cacache")])] },
    CachingTool { names: &["pnpm", "pnpx", "pnpm-lock.yaml"], caches: &[
        cache(PNPM_STORE, &[("PNPM_HOME", "store")]), cache(".cache/pnpm", &[]), COREPACK,
    ] },
    CachingTool { names: &["poetry", "poetry.lock"], caches: &[cache(".cache/pypoetry", &[("POETRY_CACHE_DIR", "")])] },
    CachingTool { names: &["uv", "uvx", "uv.lock"], caches: &[cache(".cache/uv", &[("UV_CACHE_DIR", "")])] },
    CachingTool { names: &["yarn", "yarn.lock"], caches: &[
        cache(".cache/yarn", &[("YARN_CACHE_FOLDER", "")]), cache(".yarn/berry/cache", &[]), COREPACK,
    ] },
];

/// `code` is the text of the commands and of the scripts that they call.
pub(super) fn add(places: &Places, code: &str, found: &mut Surroundings) {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
    let words: std::collections::HashSet<_> = code.split(is_separator).collect();
    let is_named = |name: &&str| {
        words.contains(name)
            || (!code.is_empty()
                && name.contains('.')
                && [&places.cwd, &places.project].iter().any(|dir| dir.join(name).exists()))
    };
    for tool in TOOLS {
        let is_in_use = tool.names.iter().any(is_named);
        for place in tool.caches.iter().filter(|place| is_in_use || place.holds_programs) {
            let real = place.real(places);
            let overlaps = |tree: &Path| tree.starts_with(&real) || real.starts_with(tree);
            if (real.is_dir() || place.usual == PNPM_STORE)
                && places.is_grantable(&real)
                && !places.granted_project().is_some_and(overlaps)
                && found.caches.iter().all(|known| known.real != real)
            {
                let cache = place.found_at(real, is_in_use, found);
                found.caches.push(cache);
            }
        }
    }
}

impl CacheLocation {
    /// Where the user's own tool has it, without links.
    fn real(&self, places: &Places) -> PathBuf {
        let below = |variable: &str, rest: &str| {
            let first = std::env::split_paths(places.env.get(variable)?).next()?;
            first.is_absolute().then(|| first.join(rest))
        };
        let by_xdg = || {
            let folders = [("XDG_CACHE_HOME", ".cache/"), ("XDG_DATA_HOME", ".local/share/")];
            folders
                .iter()
                .find_map(|(variable, usual)| below(variable, self.usual.strip_prefix(usual)?))
        };
        let moved = self.moved_by.iter().find_map(|(variable, rest)| below(variable, rest));
        // yarn takes this for the home of root.
        let roots_own = Path::new("/usr/local/share").join(self.usual);
        let of_root = || {
            (rustix::process::geteuid().is_root() && roots_own.is_dir())
                .then_some(roots_own.clone())
        };
        let usual =
            moved.or_else(by_xdg).or_else(of_root).unwrap_or_else(|| places.home.join(self.usual));
        real_path(&if self.usual == PNPM_STORE { pnpm_store(places, usual) } else { usual })
    }

    fn found_at(&self, real: PathBuf, is_in_use: bool, found: &mut Surroundings) -> ToolCache {
        let (in_home, variable) = match self.usual {
            BUN_CACHE => (BUN_CACHE, Some("BUN_INSTALL_CACHE_DIR")),
            // Only names with a leading dot in the home are the skill's own.
            GO_MODULES => (".go/pkg/mod", Some("GOMODCACHE")),
            PNPM_STORE => {
                // Left to itself, pnpm would move its store into the project, to which it cannot link from there.
                let setting = format!("store-dir=${{{PNPM_STORE_VARIABLE}-~/{PNPM_STORE}}}\n");
                found.tool_settings.insert(".config/pnpm/rc".into(), setting);
                (PNPM_STORE, Some(PNPM_STORE_VARIABLE))
            }
            usual => (usual, None),
        };
        ToolCache {
            real,
            in_home: in_home.into(),
            variable: variable.map(str::to_owned),
            is_in_use,
        }
    }
}

/// pnpm keeps a store on each disk, unless the user has chosen one.
fn pnpm_store(places: &Places, usual: PathBuf) -> PathBuf {
    if let Some(chosen) = npm_setting(places, "store-dir") {
        return skillcage_base::expand_home(chosen, &places.home, &places.home);
    }
    let device =
        |path: &Path| path.ancestors().find_map(|above| Some(above.metadata().ok()?.dev()));
    let on_projects_disk =
        places.project.ancestors().take_while(|dir| device(dir) == device(&places.project));
    let other_stores =
        on_projects_disk.map(|dir| dir.join(".pnpm-store")).filter(|store| store.is_dir());
    other_stores.last().filter(|_| device(&usual) != device(&places.project)).unwrap_or(usual)
}
