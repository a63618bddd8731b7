//! git's configuration, with all that it includes. A file that cannot be read is an error, since
//! it may name a folder of hooks.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use skillcage_base::{InputError, expand_home, real_path};

const MAX_FILES: usize = 256;
/// A larger configuration file is refused.
pub const MAX_CONFIG_BYTES: u64 = 16 << 20;

/// One value. Names are in lower case, as git compares them.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Setting {
    /// The section, such as `remote`.
    pub section: String,
    /// The subsection, such as `origin`.
    pub subsection: Option<Vec<u8>>,
    /// The key, such as `url`.
    pub key: String,
    /// The value, without quotes and escapes.
    pub value: Vec<u8>,
}

impl Setting {
    /// Whether it is this key, in any subsection.
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key
    }

    /// All that one file sets, as git itself reads it. Includes are not followed.
    pub fn read_by_git(content: &[u8]) -> io::Result<Vec<Self>> {
        let arguments = ["config", "--file", "-", "--no-includes", "--list", "--null"];
        let listed = crate::plumbing::Git::without_repository().run(&arguments, content)?;
        let parse = |line: &[u8]| {
            let mut parts = line.splitn(2, |&byte| byte == b'\n');
            let (name, value) = (parts.next()?, parts.next().unwrap_or(b"true"));
            let first = name.iter().position(|&byte| byte == b'.')?;
            let last = name.iter().rposition(|&byte| byte == b'.')?;
            Some(Self {
                section: String::from_utf8_lossy(name.get(..first)?).into_owned(),
                subsection: name.get(first + 1..last).map(<[u8]>::to_vec),
                key: String::from_utf8_lossy(name.get(last + 1..)?).into_owned(),
                value: value.to_vec(),
            })
        };
        let lines = listed.split(|&byte| byte == 0).filter(|line| !line.is_empty());
        lines
            .map(parse)
            .collect::<Option<_>>()
            .ok_or_else(|| io::Error::other("a setting has no section"))
    }

    /// The full name, such as `remote.origin.url`.
    pub fn name(&self) -> String {
        let middle =
            self.subsection.as_ref().map(|name| format!("{}.", String::from_utf8_lossy(name)));
        format!("{}.{}{}", self.section, middle.unwrap_or_default(), self.key)
    }

    /// The value as the path that it spells.
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.value))
    }
}

/// One file's own settings.
#[derive(Clone, Debug)]
pub struct ConfigFile {
    /// Where git looks for it.
    pub path: PathBuf,
    /// The file's bytes, as they are on disk.
    pub bytes: Vec<u8>,
    /// The settings, section by section.
    pub settings: Vec<Setting>,
}

impl ConfigFile {
    /// Parses one file, and follows no includes.
    pub fn parse(path: &Path, bytes: Vec<u8>) -> Result<Self, InputError> {
        let source = gix_config::file::Metadata::api();
        let parsed = gix_config::File::from_bytes_no_includes(&bytes, source, Default::default())
            .map_err(|error| {
            InputError::in_file(path, format!("is not git configuration: {error}"))
        })?;
        let mut settings = Vec::new();
        for section in parsed.sections() {
            let mut keys: Vec<_> =
                section.value_names().map(|key| key.to_ascii_lowercase()).collect();
            keys.sort();
            keys.dedup();
            for key in keys {
                let mut values: Vec<Vec<u8>> =
                    section.values(&key).into_iter().map(Into::into).collect();
                if section.value_implicit(&key) == Some(None) {
                    values = vec![b"true".to_vec()];
                }
                settings.extend(values.into_iter().map(|value| Setting {
                    section: section.header().name().to_string().to_ascii_lowercase(),
                    subsection: section.header().subsection_name().map(|name| name.to_vec()),
                    key: key.clone(),
                    value,
                }));
            }
        }
        Ok(Self { path: path.to_owned(), bytes, settings })
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, InputError> {
        match path.metadata() {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(None)
            }
            // `/dev/null` is the usual way to say that there is none.
            Ok(metadata) if !metadata.is_file() => Ok(None),
            Ok(metadata) if metadata.len() > MAX_CONFIG_BYTES => {
                Err(InputError::in_file(path, "is larger than the limit of 16 MiB"))
            }
            _ => {
                let unreadable =
                    |error| InputError::in_file(path, format!("cannot be read: {error}"));
                Self::parse(path, std::fs::read(path).map_err(unreadable)?).map(Some)
            }
        }
    }

    /// A path that is relative to this file.
    pub fn path_from_here(&self, setting: &Setting, home: &Path) -> PathBuf {
        expand_home(setting.path(), home, self.path.parent().unwrap_or(&self.path))
    }
}

/// Some files and all that they include, under any condition.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// The configuration files that exist.
    pub files: Vec<ConfigFile>,
    /// Every included path. Whoever creates a missing one sets what they like.
    pub includes: Vec<PathBuf>,
}

impl Config {
    /// Reads those of `roots` that exist.
    pub fn read(roots: impl IntoIterator<Item = PathBuf>, home: &Path) -> Result<Self, InputError> {
        let mut config = Self::default();
        let mut pending: Vec<_> = roots.into_iter().collect();
        let mut seen = Vec::new();
        while let Some(path) = pending.pop() {
            let Some(file) = ConfigFile::read(&path)? else { continue };
            let real = real_path(&path);
            if seen.contains(&real) {
                continue;
            } else if seen.len() >= MAX_FILES {
                let message = format!("is included by more files than the limit of {MAX_FILES}");
                return Err(InputError::in_file(path, message));
            }
            seen.push(real);
            let includes = file
                .settings
                .iter()
                .filter(|one| one.is("include", "path") || one.is("includeif", "path"));
            let includes: Vec<_> = includes.map(|one| file.path_from_here(one, home)).collect();
            pending.extend(includes.iter().cloned());
            config.includes.extend(includes);
            config.files.push(file);
        }
        Ok(config)
    }

    /// Each value that any file gives this key.
    pub fn all<'a>(&'a self, section: &'a str, key: &'a str) -> impl Iterator<Item = &'a Setting> {
        self.files.iter().flat_map(|file| &file.settings).filter(move |one| one.is(section, key))
    }

    /// The hooks, monitors and further configuration that git takes from elsewhere, without links.
    pub fn paths_that_run(&self, work_tree: &Path, home: &Path) -> Vec<PathBuf> {
        let named = self.all("core", "hookspath").chain(self.all("core", "fsmonitor"));
        let named = named.map(|one| expand_home(one.path(), home, work_tree));
        named.chain(self.includes.iter().cloned()).map(|path| real_path(&path)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_bytes_continued_lines_and_includes() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        let main = b"\xef\xbb\xbf[user]\r\nname = Ren\xe9\n[includeIf \"onbranch:x\"] path = more\n[include]\npath = ~/missing\n";
        std::fs::write(root.join("config"), main).unwrap();
        std::fs::write(
            root.join("more"),
            "[CORE]\nHooksPath = \"my ho\\\noks\" ; c\n[include]\npath = config\n",
        )
        .unwrap();
        let config = Config::read([root.join("config")], &root.join("home")).unwrap();
        let expected =
            ["tree/my hooks", "more", "home/missing", "config"].map(|path| root.join(path));
        assert_eq!(config.paths_that_run(&root.join("tree"), &root.join("home")), expected);
    }

    #[test]
    fn a_damaged_file_is_an_error() {
        let error =
            ConfigFile::parse(Path::new("config"), b"[core\nhooksPath = x\n".to_vec()).unwrap_err();
        assert!(error.to_string().starts_with("config: is not git configuration"));
    }
}
