//! The end of a call: settles what it has changed, says so in its outcomes, and records it.

use std::path::PathBuf;
use std::sync::Arc;

use skillcage_changes::{Call, Conflicts, PreviewEnd, Settlement};
use skillcage_files::StoredPath;
use skillcage_grants::{Ending, Limit, View, WriteMode};
use skillcage_policy::{Permit, Plan};

use crate::applying::grant_for;
use crate::audit::{Event, Need, RecordedEnding, RecordedWrite, Run};
use crate::backend::Writes;
use crate::engine::Engine;
use crate::error::Error;
use crate::notes::Notes;
use crate::outcome::{ChangeReport, Outcome, Report};
use crate::wishes::Wishes;

const MAX_DROPPED_RECORDED: usize = 100;

/// A line that has ended, before the call's changes are settled.
pub(crate) struct Ended {
    pub index: usize,
    pub outcome: Outcome,
    pub was_cancelled: bool,
    pub seen: Vec<PathBuf>,
    pub changed_in_caches: Vec<StoredPath>,
    pub wishes: Arc<Wishes>,
}

impl Ended {
    pub(crate) fn was_interrupted(&self) -> bool {
        self.was_cancelled || !matches!(self.outcome.report.ending, Ending::Exited(_))
    }
}

/// A call whose sandbox is gone.
pub(crate) struct EndedCall<'a> {
    pub engine: &'a Engine,
    pub plan: &'a Plan,
    pub permit: &'a Permit,
    pub run: Run,
    pub view: View,
    pub way_to_grant: Option<String>,
    pub lines: Vec<Ended>,
    pub was_interrupted: bool,
}

impl EndedCall<'_> {
    pub(crate) fn settle(mut self, call: Call, writes: Writes) -> Result<Vec<Outcome>, Error> {
        let on_earlier_calls =
            self.notes().on_earlier_calls(&call.recovered, call.unseen.as_deref());
        let (mode, settlement) = self.settle_writes(call, writes);
        let held = settlement.held.iter().flat_map(|(_, change)| change.writes());
        let held: Vec<_> = held.map(|(path, ..)| path).collect();
        for Ended { wishes, outcome, .. } in &mut self.lines {
            wishes.pages.open_waiting(&held);
            outcome.notes.extend(wishes.requests.take_notes());
            outcome.granted_always = wishes.requests.granted_always();
        }
        self.tell_in_last_outcome(&settlement, mode, on_earlier_calls);
        self.record(&settlement, mode)?;
        match settlement.failure.filter(|_| settlement.held.is_none()) {
            Some(failure) => Err(failure.into()),
            None => Ok(self.lines.into_iter().map(|line| line.outcome).collect()),
        }
    }

    fn notes(&self) -> Notes<'_> {
        Notes {
            way_to_grant: self.way_to_grant.as_deref(),
            ..Notes::new(&self.engine.places, self.plan)
        }
    }

    fn settle_writes(&mut self, call: Call, writes: Writes) -> (WriteMode, Settlement) {
        let was_interrupted = self.was_interrupted;
        match writes {
            Writes::Live(files) => (WriteMode::Live, call.settle_live(&files, was_interrupted)),
            Writes::Preview { access, overlays, indexes } => {
                let met_secret =
                    |line: &Ended| line.outcome.report.ending == Ending::Stopped(Limit::NewSecret);
                // The copy may hold the secret, so none of it is kept.
                let (uppers, seen, indexes) = if self.lines.iter().any(met_secret) {
                    Default::default()
                } else {
                    let seen = self.lines.iter_mut().flat_map(|line| line.seen.drain(..));
                    (overlays, seen.collect(), indexes)
                };
                let end = PreviewEnd { access: *access, uppers, seen, indexes, was_interrupted };
                (WriteMode::Preview, call.settle_preview(end, &self.engine.progress))
            }
        }
    }

    /// All lines of a call make one change, so only the last of them reports it.
    fn tell_in_last_outcome(
        &mut self,
        settlement: &Settlement,
        mode: WriteMode,
        on_earlier_calls: impl IntoIterator<Item = String>,
    ) {
        let was_refused = self.lines.iter().any(|line| line.outcome.changes.has_lost_write);
        let on_lost_writes = self.notes().on_lost_writes(settlement);
        let rules = &self.permit.sandbox().files;
        let (mut lines, lines_on_held) =
            self.notes().on_changes(settlement, rules, self.was_interrupted || was_refused);
        lines.extend(on_earlier_calls);
        let Some(Ended { outcome, .. }) = self.lines.last_mut() else { return };
        let has_lost_write = outcome.changes.has_lost_write
            || !on_lost_writes.is_empty()
            || !settlement.conflicts.is_empty();
        outcome.changes = ChangeReport {
            view: Some(self.view),
            mode: Some(mode),
            has_lost_write,
            lines,
            lines_on_held,
            ..report_of(settlement)
        };
        outcome.notes.extend(on_lost_writes);
        let dropped = settlement.dropped.iter().take(MAX_DROPPED_RECORDED);
        outcome.report.denials.extend(dropped.cloned());
    }

    /// Logs what each line has needed, and then how each has ended.
    fn record(&self, settlement: &Settlement, mode: WriteMode) -> Result<(), Error> {
        let Self { engine, plan, run, lines, .. } = self;
        let runs: Vec<_> = lines.iter().map(|line| run.id_of_line(line.index)).collect();
        let held = settlement.held.as_ref().map(|(_, change)| grant_for(change, &engine.places));
        let need_of = |(at, Ended { outcome, .. }): (usize, &Ended)| {
            let held = held.clone().filter(|_| at + 1 == lines.len()).unwrap_or_default();
            let mut need = Need { wanted: outcome.wanted.clone().with(held), ..Need::default() };
            need.add_denials(&outcome.report.denials, &engine.places);
            need
        };
        let needs: Vec<_> = lines.iter().enumerate().map(need_of).collect();
        let needs =
            needs.iter().zip(&runs).filter_map(|(need, id)| run.owner.event(Some(id), need));
        let outcomes = lines.iter().zip(&runs).map(|(line, run)| {
            let Outcome { report, changes, masked, .. } = &line.outcome;
            let Report { programs, denials, killed, ending, .. } = report;
            let applied = settlement.applied.as_ref().filter(|_| changes.applied.is_some());
            Event::Outcome {
                run,
                skill: plan.owner().0,
                ending: if line.was_cancelled {
                    RecordedEnding::Cancelled
                } else {
                    RecordedEnding::Ended(*ending)
                },
                programs,
                denials,
                killed,
                masked,
                written: applied
                    .map(|(_, change)| RecordedWrite::list(change, &Conflicts::new()))
                    .unwrap_or_default(),
                written_count: applied.map_or(0, |(header, _)| header.paths),
                view: Some(self.view),
                mode: Some(mode),
                change: changes.id.as_deref(),
                change_status: changes.status,
            }
        });
        engine.record(needs.chain(outcomes))
    }
}

fn report_of(Settlement { applied, held, .. }: &Settlement) -> ChangeReport {
    let foremost = held.as_ref().or(applied.as_ref()).map(|(header, _)| header);
    let writes = applied.iter().chain(held).flat_map(|(_, change)| change.writes());
    ChangeReport {
        id: foremost.map(|header| header.id.clone()),
        status: foremost.map(|header| header.status),
        applied: applied.as_ref().map(|(header, _)| header.id.clone()),
        paths: writes.map(|(path, ..)| path).collect(),
        ..ChangeReport::default()
    }
}
