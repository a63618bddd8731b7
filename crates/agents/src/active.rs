//! The skills and plugins that count for a tool call, and what everyday commands get under them.

use std::path::PathBuf;

use skillcage_engine::base::Location;
use skillcage_engine::policy::{Everyday, Layer, Request, Source};
use skillcage_engine::{ApprovalStatus, EDITING_GRANTS, Owner, Planner, Skill, main_work_tree};

use crate::attribution::Cause;

/// Stands where a skill's name would, for a command that only `confine-all` confines.
const WITHOUT_SKILL: &str = "confine-all";

#[derive(Default)]
pub(crate) struct Active {
    /// The active skills and plugins, the oldest first.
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

    /// `None` if nothing is active, unless the policy confines all. `may_edit` tells whether the agent edits files unasked anyway.
    /// `covering` is the skill whose rules allow the command, if there is one.
    pub(crate) fn everyday(
        &self,
        planner: &Planner,
        may_edit: bool,
        covering: Option<&Skill>,
    ) -> Option<Everyday> {
        let newest = covering.map(Owner::Skill).or(self.all().next_back());
        if newest.is_none() && !planner.policy.confines_all() {
            return None;
        }
        let mut requests =
            newest.map(|owner| self.approved_grants(planner, owner)).unwrap_or_default();
        if may_edit && planner.policy.forbidding_exceptions().is_none() {
            let source =
                Source { layer: Layer::User, location: Location::file("the agent's mode") };
            let each = EDITING_GRANTS.map(|name| Request::named(&[name]));
            let within_ceilings = each.into_iter().filter(|request| planner.can_grant(request));
            requests.extend(within_ceilings.map(|request| (source.clone(), request)));
        }
        Some(Everyday {
            project: main_work_tree(&planner.places),
            name: newest.map_or(WITHOUT_SKILL.into(), Owner::name),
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
