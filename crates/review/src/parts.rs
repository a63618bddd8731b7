//! The rows of a report on many skills and plugins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Serialize;
use skillcage_engine::skill::Plugin;

use crate::formats::ShownFinding;
use crate::marketplace::Marketplace;
use crate::targets::{PLUGIN_MANIFEST, Targets};
use crate::verdict::{Reason, Verdict};

/// One plugin, or one skill outside any.
#[derive(Debug, Default, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct ReportPart {
    pub name: String,
    pub path: String,
    pub skills: usize,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub installed: Option<Installed>,
}

/// How a skill or plugin stands on this machine.
#[derive(Debug, Serialize)]
#[expect(missing_docs, reason = "docs/review.md describes the fields")]
pub struct Installed {
    pub agent: &'static str,
    pub source: Option<String>,
    pub approval: &'static str,
    pub digest: String,
}

#[derive(Default)]
pub(crate) struct PartCounts<'a> {
    name: String,
    skills: usize,
    pub findings: Vec<&'a ShownFinding>,
    pub gaps: Vec<Reason>,
}

/// The counts of each skill or plugin, by its folder, or for a lone command by its file.
pub(crate) struct Parts<'a> {
    base: &'a Path,
    tallies: BTreeMap<PathBuf, PartCounts<'a>>,
    /// How many plugins of a marketplace lie in other repositories.
    pub elsewhere: usize,
}

fn named<'a>(name: String) -> PartCounts<'a> {
    PartCounts { name, ..PartCounts::default() }
}

impl<'a> Parts<'a> {
    pub(crate) fn of(targets: &Targets, base: &'a Path) -> Self {
        let mut parts = Self { base, tallies: BTreeMap::new(), elsewhere: 0 };
        for marketplace in
            targets.marketplaces.iter().filter_map(|path| Marketplace::read(path, base).ok())
        {
            for listing in &marketplace.listings {
                parts.elsewhere += usize::from(listing.folder.is_none());
                // A listing that only groups skills has a row for each of them.
                let is_plugin = listing.folder.as_ref().is_some_and(|dir| {
                    *dir != marketplace.root || dir.join(PLUGIN_MANIFEST).exists()
                });
                if is_plugin || listing.declares_code() {
                    parts
                        .tallies
                        .entry(listing.key(&marketplace.root))
                        .or_insert(named(listing.name.clone()));
                }
            }
        }
        for plugin in targets.plugins.iter().filter_map(|root| Plugin::at(root).ok().flatten()) {
            parts.tallies.entry(plugin.root).or_insert(named(plugin.name));
        }
        let has_one_plugin = parts.tallies.len() == 1;
        for file in &targets.skills {
            let folder = file.parent().filter(|_| {
                file.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case("skill"))
            });
            if (has_one_plugin && folder.is_some()) || !parts.holds(file) {
                let own = folder.unwrap_or(file);
                parts.tallies.entry(own.to_owned()).or_insert(named(
                    own.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
                ));
            }
            parts.at(file).skills += 1;
        }
        parts
    }

    /// Whether the path lies in a skill or plugin.
    pub(crate) fn holds(&self, path: &Path) -> bool {
        path.ancestors().any(|dir| self.tallies.contains_key(dir))
    }

    pub(crate) fn at(&mut self, path: &Path) -> &mut PartCounts<'a> {
        let key =
            path.ancestors().find(|dir| self.tallies.contains_key(*dir)).unwrap_or(Path::new(""));
        self.tallies.entry(key.to_owned()).or_insert_with(|| named("(other files)".into()))
    }

    /// The rows, the worst first.
    pub(crate) fn rows(self) -> Vec<ReportPart> {
        let row = |(path, mut tally): (PathBuf, PartCounts<'_>)| {
            tally.gaps.dedup_by(|one, other| one.text == other.text);
            let path = path.strip_prefix(self.base).unwrap_or(&path).display().to_string();
            ReportPart {
                name: tally.name,
                path,
                skills: tally.skills,
                verdict: Verdict::of(&tally.findings, tally.gaps),
                installed: None,
            }
        };
        let mut rows: Vec<_> = self.tallies.into_iter().map(row).collect();
        rows.sort_by_key(|row| std::cmp::Reverse((row.verdict.level, row.verdict.errors)));
        rows
    }
}
