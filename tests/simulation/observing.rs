//! Looks at the project from outside. Every write leaves a line of its own, so each can be followed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Each file's text by its path from the root, without git's data.
pub type Tree = BTreeMap<PathBuf, String>;

pub fn tree_at(root: &Path) -> Tree {
    let (mut tree, mut pending) = (Tree::new(), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        if path.is_symlink() || path.ends_with(".git") {
        } else if let Ok(entries) = path.read_dir() {
            pending.extend(entries.flatten().map(|entry| entry.path()));
        } else if let Ok(bytes) = std::fs::read(&path) {
            tree.insert(
                path.strip_prefix(root).unwrap().to_owned(),
                String::from_utf8_lossy(&bytes).into_owned(),
            );
        }
    }
    tree
}

pub fn write_tree(tree: &Tree, root: &Path) {
    let _ = std::fs::remove_dir_all(root);
    for (path, text) in tree {
        std::fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
        std::fs::write(root.join(path), text).unwrap();
    }
}

/// The lines that start with `writer`.
pub fn lines_by(writer: &str, tree: &Tree) -> BTreeSet<String> {
    tree.values()
        .flat_map(|text| text.lines())
        .filter(|line| line.starts_with(writer))
        .map(str::to_owned)
        .collect()
}
