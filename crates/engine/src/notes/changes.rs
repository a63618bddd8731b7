//! Says what became of a call's writes.

use std::ops::Range;
use std::path::PathBuf;

use skillcage_base::printable;
use skillcage_changes::{Change, Header, MAX_COPIED_BYTES, Recovery, Remark, Settlement, Status};
use skillcage_grants::{Attempt, FileRules};
use skillcage_policy::Overrides;

use super::files::Refused;
use super::{MAX_NOTES_OF_A_KIND, Note, Notes, and_more, quoted};
use crate::applying::smallest_grant;
use crate::summary::{conflict_in_words, shown_path, summarise};

impl Notes<'_> {
    /// One for each write that went nowhere.
    pub(crate) fn on_lost_writes(&self, settlement: &Settlement) -> Vec<String> {
        let dropped = settlement
            .dropped
            .iter()
            .map(|denial| Attempt { denial: denial.clone(), argv: Vec::new() });
        let mut notes = self.on_denials(&dropped.collect::<Vec<_>>(), Refused::Keeping);
        let flags = || Some(self.write_grant("project-write"));
        let removed = self.remarked(settlement, |remark| {
            if let Remark::TemporaryRemoved(path) = remark { Some(path) } else { None }
        });
        notes.extend(removed.map(|paths| Note {
            text: format!("removed {paths}, which has the name of a temporary file"),
            flags: flags(),
        }));
        let touched = self.remarked(settlement, |remark| {
            if let Remark::TimeDropped(path) = remark { Some(path) } else { None }
        });
        notes.extend(touched.map(|paths| Note {
            text: format!("dropped the new time of {paths}"),
            flags: flags(),
        }));
        self.in_words(notes)
    }

    /// The first path of those that `pick` gives, and the number of the others.
    fn remarked(
        &self,
        settlement: &Settlement,
        pick: impl Fn(&Remark) -> Option<&PathBuf>,
    ) -> Option<String> {
        let paths: Vec<_> = settlement.remarks.iter().filter_map(pick).collect();
        Some(format!("{}{}", shown_path(paths.first()?, self.places), and_more(paths.len())))
    }

    /// `is_partial` says that the call has not done all that it set out to do.
    /// Gives the lines, and which of them are about the held change.
    pub(crate) fn on_changes(
        &self,
        settlement: &Settlement,
        rules: &FileRules,
        is_partial: bool,
    ) -> (Vec<String>, Range<usize>) {
        let mut lines = Vec::new();
        if let Some((header, change)) = &settlement.applied {
            lines.extend(summarise(change, self.places));
            if is_partial {
                lines.push({
                format!("that stays as it is; `skillcage undo {}` takes it back, which a second try may need", header.id)
            });
            }
        }
        let start = lines.len();
        if let Some((header, change)) = &settlement.held {
            lines.extend(self.on_held(header, change, settlement, rules));
        }
        let on_held = start..lines.len();
        let conflicts = settlement.conflicts.iter().take(MAX_NOTES_OF_A_KIND);
        lines.extend(conflicts.map(|(path, conflict)| {
            format!("{} {}", shown_path(path, self.places), conflict_in_words(*conflict))
        }));
        let caches = self.remarked(settlement, |remark| match remark {
            Remark::CacheDropped(path) if !path.ends_with("__pycache__") => Some(path),
            _ => None,
        });
        lines.extend(caches.map(|paths| {
            format!(
                "dropped the cache {paths}; to keep it, {}",
                self.advice("--grant project-write")
            )
        }));
        let kept = self.remarked(settlement, |remark| {
            if let Remark::SourceKept(path) = remark { Some(path) } else { None }
        });
        lines.extend(
            kept.map(|paths| {
                format!("kept {paths}, since it was moved to where it has not arrived")
            }),
        );
        let unlinked = self.remarked(settlement, |remark| {
            if let Remark::LinkBroken(path) = remark { Some(path) } else { None }
        });
        lines.extend(
            unlinked.map(|paths| {
                format!("{paths} had other hard links, which keep the earlier content")
            }),
        );
        let unsaved = self.remarked(settlement, |remark| {
            if let Remark::NotSaved(path) = remark { Some(path) } else { None }
        });
        lines.extend(unsaved.map(|paths| {
            format!(
                "{paths} is larger than {} MiB, so it was not saved for `undo`",
                MAX_COPIED_BYTES >> 20
            )
        }));
        (lines, on_held)
    }

    fn on_held(
        &self,
        header: &Header,
        change: &Change,
        settlement: &Settlement,
        rules: &FileRules,
    ) -> Vec<String> {
        let cause = match &settlement.failure {
            Some(error) => format!(", since {}", printable(&error.to_string(), &[])),
            None if header.interrupted => ", since the call was interrupted".into(),
            None if !settlement.dropped.is_empty() => ", since a part of it was dropped".into(),
            None => String::new(),
        };
        let wanted = change.needs().filter(|(path, kind)| !rules.applies_unasked(path, *kind));
        let flags = self.flags(&smallest_grant(wanted, self.places));
        let is_grantable =
            cause.is_empty() && !flags.is_empty() && change.objections().next().is_none();
        let unasked = if is_grantable {
            format!("; next time, {}", self.advice(&flags))
        } else {
            String::new()
        };
        let id = &header.id;
        let summary = summarise(change, self.places).into_iter().map(|line| format!("  {line}"));
        let advice = format!(
            "`skillcage changes {id}` shows it, and `skillcage apply {id}` applies it{unasked}"
        );
        [format!("held, and not applied{cause}:")]
            .into_iter()
            .chain(summary)
            .chain([advice])
            .collect()
    }

    fn flags(&self, grant: &Overrides) -> String {
        let paths = grant
            .allow_write
            .iter()
            .map(|path| format!("--allow-write {}", quoted(&self.shown(path))));
        let flags: Vec<_> =
            grant.grants.iter().map(|name| format!("--grant {name}")).chain(paths).collect();
        if flags.len() > MAX_NOTES_OF_A_KIND { String::new() } else { flags.join(" ") }
    }

    /// The notes on what earlier calls have left.
    pub(crate) fn on_earlier_calls(
        &self,
        recovered: &[Recovery],
        unseen: Option<&str>,
    ) -> Vec<String> {
        let recovery = |recovery: &Recovery| match recovery {
            Recovery::Stored(Header { id, status: Status::Held, .. }) => {
                format!(
                    "a call that was killed has left a held change; `skillcage changes {id}` shows it"
                )
            }
            Recovery::Stored(Header { id, .. }) => {
                format!(
                    "what a killed call wrote is still on the disk; `skillcage undo {id}` takes it back"
                )
            }
            Recovery::Failed(error) => format!(
                "what a killed call wrote cannot be stored yet: {}",
                printable(&error.to_string(), &[])
            ),
        };
        let reminder = unseen.map(|id| format!("this call did not see an earlier change that is still held; `skillcage apply {id}` applies it"));
        recovered.iter().map(recovery).chain(reminder).collect()
    }
}
