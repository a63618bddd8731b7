//! The folders of packages that a linked work tree shares with its main checkout.

use std::path::PathBuf;

use skillcage_base::Places;
use skillcage_git::Repository;

const PACKAGE_FOLDERS: &[&str] = &[".venv", "node_modules", "vendor"];

/// The packages that a linked work tree borrows from the same place in its main checkout.
pub(super) fn borrowed_packages(repository: &Repository, places: &Places) -> Vec<PathBuf> {
    let main = repository.common_dir.parent().filter(|_| repository.common_dir.ends_with(".git"));
    let Some(main) = main.filter(|main| *main != repository.work_tree) else { return Vec::new() };
    let folders =
        places.cwd.ancestors().filter_map(|dir| dir.strip_prefix(&repository.work_tree).ok());
    let candidates =
        folders.flat_map(|folder| PACKAGE_FOLDERS.iter().map(move |name| folder.join(name)));
    let borrowed = |relative: PathBuf| {
        let end = repository.work_tree.join(&relative).canonicalize().ok()?;
        (end == main.join(&relative) && places.is_grantable(&end)).then_some(end)
    };
    candidates.filter_map(borrowed).collect()
}
