//! Writes a path as the pattern of a grant.

use skillcage_base::Places;
use std::path::Path;

/// A glob that matches just this path, as an approval keeps it.
pub fn stored_glob(path: &Path, places: &Places) -> String {
    let under = |dir: &Path, start: &str| {
        Some(format!("{start}{}", path.strip_prefix(dir).ok()?.display()))
    };
    let in_project = places.granted_project().and_then(|project| under(project, "./"));
    literal_glob(&in_project.or(under(&places.home, "~/")).unwrap_or(path.display().to_string()))
}

/// A glob that matches just this path.
pub(crate) fn literal_glob(path: &str) -> String {
    path.chars()
        .flat_map(|c| if "*?[{".contains(c) { vec!['[', c, ']'] } else { vec![c] })
        .collect()
}
