//! `marketplace.json`: where each of its plugins lies, and what it declares for them.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use skillcage_engine::skill::{InputError, SourceFile};

const DECLARING_KEYS: &[&str] = &["hooks", "mcpServers", "lspServers", "monitors"];

pub(crate) struct Marketplace {
    pub file: Arc<SourceFile>,
    pub root: PathBuf,
    pub listings: Vec<MarketplaceListing>,
}

pub(crate) struct MarketplaceListing {
    pub name: String,
    /// `None` if it lies in another repository or package.
    pub folder: Option<PathBuf>,
    /// The hooks and servers that the marketplace declares for the plugin.
    pub declared: Value,
}

impl MarketplaceListing {
    pub(crate) fn declares_code(&self) -> bool {
        self.declared.as_object().is_some_and(|declared| !declared.is_empty())
    }

    /// Tells it from the others, whether or not it has a folder.
    pub(crate) fn key(&self, root: &Path) -> PathBuf {
        self.folder.clone().unwrap_or_else(|| {
            root.join(".claude-plugin/marketplace.json").join(self.name.replace('/', "-"))
        })
    }
}

impl Marketplace {
    pub(crate) fn read(path: &Path, boundary: &Path) -> Result<Self, InputError> {
        let file = Arc::new(SourceFile::read_within(boundary, path)?);
        let (value, root) =
            (file.json::<Value>()?, path.ancestors().nth(2).unwrap_or(path).to_owned());
        let base = root.join(value["metadata"]["pluginRoot"].as_str().unwrap_or_default());
        let listing = |entry: &Value| {
            let folder = entry["source"].as_str().and_then(|source| {
                [&root, &base].iter().find_map(|dir| dir.join(source).canonicalize().ok())
            });
            let declared = DECLARING_KEYS
                .iter()
                .filter_map(|key| Some(((*key).to_owned(), entry.get(key)?.clone())));
            MarketplaceListing {
                name: entry["name"].as_str().unwrap_or_default().to_owned(),
                folder: folder.filter(|folder| folder.starts_with(&root)),
                declared: Value::Object(declared.collect()),
            }
        };
        Ok(Self {
            listings: value["plugins"].as_array().into_iter().flatten().map(listing).collect(),
            file,
            root,
        })
    }
}
