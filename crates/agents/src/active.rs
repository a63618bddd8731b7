//! The skills and plugins that count for a tool call, and what everyday commands get under them.

use std::path::PathBuf;

use skillcage_engine::base::Location;
use skillcage_engine::policy::{Everyday, Layer, Request, Source, Switch};
use skillcage_engine::{ApprovalStatus, EDITING_GRANTS, Owner, Planner, Skill, main_work_tree};

use crate::attribution::Cause;

#[derive(Default)]
pub(crate) struct Active {
    /// Oldest first.
    pub owners: Vec<ActiveOwner>,
    /// What the agent's file tools have made in `/tmp`.
    pub temp_files: Vec<PathBuf>,
}

pub(crate) struct ActiveOwner {
    pub cause: Cause,
    /// Whether its `allowed-tools` and `disallowed-tools` still hold.
    pub is_of_this_turn: bool,
}

pub(crate) fn is_approved(planner: &Planner, owner: Owner<'_>) -> bool {
    planner
        .approval_of(owner)
        .is_ok_and(|approval| matches!(approval.status, ApprovalStatus::Approved { .. }))
}

impl Active {
    pub(crate) fn all(&self) -> impl DoubleEndedIterator<Item = Owner<'_>> {
        self.owners.iter().map(|active| active.cause.owner())
    }

    pub(crate) fn of_this_turn(&self) -> impl DoubleEndedIterator<Item = &Skill> {
        let current = self.owners.iter().filter(|active| active.is_of_this_turn);
        current.filter_map(|active| active.cause.owner().skill())
    }

    /// `None` if nothing is active. `may_edit` tells whether the agent edits files unasked anyway.
    /// `covering` is the skill whose rules allow the command, if there is one.
    pub(crate) fn everyday(
        &self,
        planner: &Planner,
        may_edit: bool,
        covering: Option<&Skill>,
    ) -> Option<Everyday> {
        let newest = self.all().next_back()?;
        let mut requests = self.approved_grants(planner, covering.map_or(newest, Owner::Skill));
        if may_edit && planner.policy.switched_off(Switch::UnapprovedSkills).is_none() {
            let source =
                Source { layer: Layer::User, location: Location::file("the agent's mode") };
            let each = EDITING_GRANTS.map(|name| Request::named(&[name]));
            let within_ceilings = each.into_iter().filter(|request| planner.can_grant(request));
            requests.extend(within_ceilings.map(|request| (source.clone(), request)));
        }
        Some(Everyday {
            project: main_work_tree(&planner.places),
            name: covering.map_or(newest, Owner::Skill).name(),
            bundles: self.all().map(|owner| owner.bundle_root().to_owned()).collect(),
            restricting: self.of_this_turn().cloned().collect(),
            requests,
            temp_files: self.temp_files.clone(),
        })
    }

    /// An unapproved skill must not get at the grants of another.
    fn approved_grants(&self, planner: &Planner, owner: Owner<'_>) -> Vec<(Source, Request)> {
        let approval = planner.approval_of(owner);
        let mut requests = approval.map(|approval| approval.requests).unwrap_or_default();
        requests.retain(|(_, request)| *request != Request::default());
        if !requests.is_empty() && !self.all().all(|owner| is_approved(planner, owner)) {
            requests.clear();
        }
        requests
    }
}
