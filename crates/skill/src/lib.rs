//! Reads Agent Skills the way Claude Code does: frontmatter, injections and placeholders, each
//! with its place in the file, and where skills are found. Nothing here runs or decides anything.
#![forbid(unsafe_code)]

mod arguments;
mod bundle;
mod candidate;
mod digest;
mod discovery;
mod frontmatter;
mod injection;
mod parts;
mod placeholder;
mod plugin;
mod skill;
mod tools;
pub mod yaml;

pub use arguments::Arguments;
pub use bundle::{Bundle, BundleEntry};
pub use candidate::{Candidate, Origin, SkillKind, is_skill_folder};
pub use digest::Contents;
pub use discovery::{
    discover, discover_all, discover_in_plugin, discover_nested, discover_plugins, resolve,
};
pub use frontmatter::{Frontmatter, ToolEntry};
pub use injection::{Injection, InjectionForm};
pub use parts::{Part, PartKind};
pub use placeholder::{Placeholder, PlaceholderKind, Variable};
pub use plugin::Plugin;
pub use skill::Skill;

pub use skillcage_base::{InputError, Location, Places, SourceFile, Span};
