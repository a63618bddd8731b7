//! The rules, by what they look at.

pub(crate) mod code;
pub(crate) mod dangers;
pub(crate) mod files;
pub(crate) mod frontmatter;
pub(crate) mod injections;
pub(crate) mod lock;
pub(crate) mod policy;
pub(crate) mod settings;
