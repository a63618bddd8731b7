//! One skill or command file, parsed.

use std::path::{Path, PathBuf};

use crate::candidate::{Candidate, Origin, SkillKind};
use crate::frontmatter::Frontmatter;
use crate::injection::{Injection, find_injections};
use crate::placeholder::{Placeholder, find_placeholders};
use crate::plugin::Plugin;
use skillcage_base::Places;
use skillcage_base::{InputError, SourceFile};

const MAX_INJECTIONS: usize = 1000;
const MAX_ARGUMENT_NAMES: usize = 100;

/// A parsed skill. Spans count from the start of [`Skill::source`].
#[derive(Clone, Debug)]
pub struct Skill {
    /// The name that invokes it.
    pub name: String,
    /// Folder or single file.
    pub kind: SkillKind,
    /// Where it was found.
    pub origin: Origin,
    /// The folder that holds its file, without links.
    pub dir: PathBuf,
    /// The plugin around it.
    pub plugin: Option<Plugin>,
    /// Its text.
    pub source: SourceFile,
    /// Its fields.
    pub frontmatter: Frontmatter,
    /// Where the body starts.
    pub body_start: usize,
    /// What it runs when it loads.
    pub injections: Vec<Injection>,
    /// What rendering fills in.
    pub placeholders: Vec<Placeholder>,
}

impl Skill {
    /// Reads the skill that discovery found.
    pub fn load(candidate: &Candidate, places: &Places) -> Result<Self, InputError> {
        let unreadable = |error| InputError::in_file(&candidate.file, error);
        let dir =
            candidate.file.parent().unwrap_or(Path::new("/")).canonicalize().map_err(unreadable)?;
        let file = dir.join(candidate.file.file_name().unwrap_or_default());
        if file.to_str().is_none() {
            return Err(InputError::in_file(&file, "the path is not UTF-8"));
        }
        // The body goes to a model, so a link must not turn any file at all into a skill.
        let target = file.canonicalize().map_err(unreadable)?;
        if !target.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"))
            || places.credentials.iter().any(|credential| target.starts_with(credential))
        {
            return Err(InputError::in_file(
                &file,
                "is not a Markdown (.md) skill file, or links to a file that is not",
            ));
        }
        // A stranger's link must not show the model the user's notes, but may lead to another skill.
        let is_shared_skill = SkillKind::of(&target) == SkillKind::Skill
            || target.ancestors().any(|dir| dir.ends_with("commands"));
        let plugin = Plugin::around(&file, places)?;
        let own_trees = [
            Some(&dir),
            places.granted_project().map(|_| &places.project),
            plugin.as_ref().map(|plugin| &plugin.root),
        ];
        let stays_inside = own_trees.into_iter().flatten().any(|tree| target.starts_with(tree));
        let is_operators = matches!(candidate.origin, Origin::Managed | Origin::Personal);
        let leaves_by_folder =
            candidate.origin == Origin::Project && !target.starts_with(&places.project);
        if (!stays_inside || leaves_by_folder) && !is_operators && !is_shared_skill {
            return Err(InputError::in_file(
                &candidate.file,
                format!("links to {}, which lies outside it and is no skill", target.display()),
            ));
        }
        Self::parse(SourceFile::read(&file)?, candidate, plugin)
    }

    /// Parses text that is already in memory. Its path must be absolute.
    pub fn parse(
        source: SourceFile,
        candidate: &Candidate,
        plugin: Option<Plugin>,
    ) -> Result<Self, InputError> {
        let (frontmatter, body_start) = Frontmatter::parse(&source);
        let injections = find_injections(source.text(), body_start);
        if let Some(excess) = injections.get(MAX_INJECTIONS) {
            return Err(source.error(
                excess.span.start,
                format!("more injections than the limit of {MAX_INJECTIONS}"),
            ));
        }
        let names = frontmatter.argument_names();
        if names.len() > MAX_ARGUMENT_NAMES {
            return Err(
                source.error(0, format!("more `arguments` than the limit of {MAX_ARGUMENT_NAMES}"))
            );
        }
        Ok(Self {
            name: candidate.name.clone(),
            kind: SkillKind::of(source.path()),
            origin: candidate.origin,
            dir: source.path().parent().unwrap_or(Path::new("/")).to_owned(),
            plugin,
            placeholders: find_placeholders(source.text(), body_start, &names),
            injections,
            frontmatter,
            body_start,
            source,
        })
    }

    /// What travels with the skill: its plugin, its folder, or just its file.
    pub fn bundle_root(&self) -> &Path {
        match (&self.plugin, self.kind) {
            (Some(plugin), _) => &plugin.root,
            (None, SkillKind::Skill) => &self.dir,
            (None, SkillKind::Command) => self.source.path(),
        }
    }

    /// Its `description`, or else the first line of its body, as Claude Code lists it.
    pub fn description(&self) -> String {
        let first_line = || {
            let mut lines = self.source.text()[self.body_start..]
                .lines()
                .map(|line| line.trim_start_matches('#').trim());
            lines.find(|line| !line.is_empty()).unwrap_or_default().to_owned()
        };
        self.frontmatter.text("description").map_or_else(first_line, |text| text.trim().to_owned())
    }
}
