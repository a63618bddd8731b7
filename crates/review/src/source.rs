//! A git URL or an archive, with the revision and the folder that it may name.

use std::path::Path;

const GIT_STARTS: &[&str] = &["https://", "http://", "ssh://", "git://", "file://", "git@"];
const ZIP_ENDINGS: &[&str] = &[".zip", ".skill"];
const TAR_ENDINGS: &[&str] = &[".tgz", ".tar.gz"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Container {
    Git,
    Zip,
    Tar,
}

/// `LOCATION[#REF][:PATH]`, `OWNER/REPO` on GitHub, or the address of a folder's page on GitHub or GitLab.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RemoteSource {
    pub(crate) container: Container,
    /// A URL, or an absolute path.
    pub(crate) location: String,
    /// Empty for the default branch.
    pub reference: String,
    /// Empty for all of it.
    pub(crate) path: String,
    /// Whether the branch may go on into the path, as in the address of a page.
    pub(crate) is_page: bool,
}

impl RemoteSource {
    /// `None` if `argument` is neither a URL nor an archive that exists.
    pub fn parse(argument: &str, cwd: &Path) -> Option<Self> {
        let is_here = cwd.join(argument.split('#').next().unwrap_or_default()).exists();
        if Self::is_short(argument) && !is_here {
            Self::parse_remote(argument)
        } else {
            Self::parse_full(argument, cwd)
        }
    }

    /// Parses a source without taking it for a path on this machine.
    pub fn parse_remote(argument: &str) -> Option<Self> {
        let start = if Self::is_short(argument) { "https://github.com/" } else { "" };
        let url = Some(format!("{start}{argument}"))
            .filter(|url| GIT_STARTS.iter().any(|start| url.starts_with(start)))?;
        Self::parse_full(&url, Path::new("/"))
    }

    /// Whether it has the form `OWNER/REPO`.
    pub(crate) fn is_short(argument: &str) -> bool {
        let is_name = |name: &str, marks: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let location = argument.split('#').next().unwrap_or_default();
        let is_file = [".md"]
            .iter()
            .chain(ZIP_ENDINGS)
            .chain(TAR_ENDINGS)
            .any(|ending| location.ends_with(ending));
        !is_file
            && location.split_once('/').is_some_and(|(owner, repository)| {
                is_name(owner, "-") && is_name(repository, "-_.")
            })
    }

    /// Takes the longest of `refs` that the page's address goes on with.
    pub(crate) fn settle_reference<'a>(&mut self, refs: impl Iterator<Item = &'a str>) {
        let whole = Path::new(&self.reference).join(&self.path);
        let fitting = refs.filter_map(|name| Some((name, whole.strip_prefix(name).ok()?)));
        if let Some((name, path)) = fitting.max_by_key(|(name, _)| name.len()) {
            (self.reference, self.path) = (name.to_owned(), path.display().to_string());
        }
        self.is_page = false;
    }

    fn parse_full(argument: &str, cwd: &Path) -> Option<Self> {
        let (location, fragment) = argument
            .split_once('#')
            .filter(|_| !cwd.join(argument).exists())
            .unwrap_or((argument, ""));
        let (reference, path) = fragment.split_once(':').unwrap_or((fragment, ""));
        let has_ending = |endings: &[&str]| {
            let address = location.split_once('?').filter(|_| location.starts_with("http"));
            let file = address.map_or(location, |(file, _query)| file).to_lowercase();
            endings.iter().any(|ending| file.ends_with(ending))
        };
        let container = match () {
            () if has_ending(ZIP_ENDINGS) => Container::Zip,
            () if has_ending(TAR_ENDINGS) => Container::Tar,
            () => Container::Git,
        };
        let source = |location: &str, reference: &str, path: &str| {
            let path = path
                .trim_end_matches("SKILL.md")
                .trim_start_matches("./")
                .trim_matches('/')
                .to_owned();
            Some(Self {
                container,
                location: location.to_owned(),
                reference: reference.to_owned(),
                path,
                is_page: false,
            })
        };
        if !GIT_STARTS.iter().any(|start| location.starts_with(start)) {
            let file = cwd
                .join(location)
                .canonicalize()
                .ok()
                .filter(|file| container != Container::Git && file.is_file())?;
            return source(&file.to_string_lossy(), "", path);
        }
        let is_page = |(repository, _): &(&str, &str)| {
            location.starts_with("http")
                && repository.matches('/').count() >= 4
                && container == Container::Git
        };
        match ["/-/tree/", "/-/blob/", "/tree/", "/blob/"]
            .iter()
            .find_map(|mark| location.split_once(mark))
            .filter(is_page)
        {
            Some((repository, rest)) => {
                let rest =
                    percent_encoding::percent_decode_str(rest.split('?').next().unwrap_or(rest))
                        .decode_utf8_lossy();
                let (reference, path) = rest.split_once('/').unwrap_or((&rest, ""));
                source(repository, reference, path).map(|source| Self { is_page: true, ..source })
            }
            None => source(location, reference, path),
        }
    }

    /// The last part of its path, or else of its location.
    pub(crate) fn name(&self) -> &str {
        let whole = if self.path.is_empty() {
            self.location.trim_end_matches("/.git").trim_end_matches('/')
        } else {
            &self.path
        };
        let last = whole.rsplit(['/', ':']).next().unwrap_or(whole);
        let endings =
            [".git"].iter().chain(ZIP_ENDINGS).chain(TAR_ENDINGS).filter(|_| self.path.is_empty());
        Some(endings.fold(last, |name, ending| name.strip_suffix(ending).unwrap_or(name)))
            .filter(|name| !matches!(*name, "" | "." | ".."))
            .unwrap_or("skill")
    }
}

impl std::fmt::Display for RemoteSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.reference.as_str(), self.path.as_str()) {
            ("", "") => write!(f, "{}", self.location),
            (reference, "") => write!(f, "{}#{reference}", self.location),
            (reference, path) => write!(f, "{}#{reference}:{path}", self.location),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gives_its_parts() {
        for (given, spelled, name) in [
            (
                "https://github.com/o/r/tree/v1/skills/pdf/",
                "https://github.com/o/r#v1:skills/pdf",
                "pdf",
            ),
            ("https://gitlab.com/o/r/-/blob/main/a/SKILL.md", "https://gitlab.com/o/r#main:a", "a"),
            ("https://github.com/o/tree/", "https://github.com/o/tree/", "tree"),
            ("git@host.test:r.git#:a/b", "git@host.test:r.git#:a/b", "b"),
            ("git@host.test:r.git", "git@host.test:r.git", "r"),
            ("https://host.test/a.tar.gz", "https://host.test/a.tar.gz", "a"),
        ] {
            let source = RemoteSource::parse(given, Path::new("/"))
                .map(|source| (source.to_string(), source.name().to_owned()));
            assert_eq!(source, Some((spelled.into(), name.into())));
        }
    }
}
