//! Whether the policy is enforced, or only reported on.

use crate::document::{LayerFile, Mode};
use crate::machine::Machine;
use crate::policy::{Policy, Switch};
use crate::rule::{CommandRule, Layer, Source};

/// What the layers say about the mode.
#[derive(Default)]
pub(crate) struct ModeSettings {
    reporting: Vec<Source>,
    enforcing: Option<Source>,
    /// An administrator's policy that names no mode is meant to hold.
    managed: Option<Source>,
}

impl ModeSettings {
    /// `is_chosen` tells whether `--policy` has named the file.
    pub(crate) fn add(
        &mut self,
        file: &LayerFile,
        mode: Option<Mode>,
        is_chosen: bool,
        policy: &mut Policy,
        Machine { places, disk }: Machine<'_>,
    ) {
        let setting = file.source(&["mode"]);
        // A project's settings can move the user's configuration into the project.
        let is_projects =
            file.layer == Layer::Project || places.is_in_checkout(file.file.path(), disk);
        if file.layer == Layer::Managed {
            self.managed = Some(setting.clone());
        }
        match mode {
            Some(Mode::Enforce) => self.enforcing = Some(setting),
            Some(Mode::Report) if file.layer != Layer::Managed && (is_chosen || is_projects) => {
                let cause = "`mode: report` counts only in the user's own policy or a managed one";
                policy.overruled.push(setting.error(cause));
            }
            Some(Mode::Report) => self.reporting.push(setting),
            None => {}
        }
    }

    /// Call it when all layers are added.
    pub(crate) fn settle(mut self, policy: &mut Policy) {
        let Some(reporting) = self.reporting.pop() else { return };
        let by_default = self.managed.filter(|_| reporting.layer != Layer::Managed);
        match self.enforcing.or(by_default) {
            Some(setting) => policy.overruled.push(reporting.error(format!(
                "`mode: report` does not count, since {setting} enforces the policy"
            ))),
            None => policy.reported_by = Some(reporting),
        }
    }
}

/// The client obeys its own settings with or without skillcage.
fn is_clients(source: &Source) -> bool {
    source.location.file.ends_with(".json")
}

impl Policy {
    /// Which of the two holds.
    pub fn mode(&self) -> Mode {
        if self.reported_by.is_some() { Mode::Report } else { Mode::Enforce }
    }

    /// This policy with only the restrictions that an agent's client has by itself. Report mode must not run what that would refuse.
    pub(crate) fn of_client_alone(&self) -> Self {
        let own = |rules: &[CommandRule]| -> Vec<_> {
            rules.iter().filter(|rule| is_clients(&rule.rule.source)).cloned().collect()
        };
        let switched_off = self.switched_off.iter().filter(|(_, setting)| is_clients(setting));
        Self {
            allow: [self.allow.clone(), own(&self.ignored_allow)].concat(),
            ask: own(&self.ask),
            deny: own(&self.deny),
            visibility: self.visibility.clone(),
            disabled_plugins: self.disabled_plugins.clone(),
            switched_off: switched_off
                .map(|(switch, setting): (&Switch, _)| (*switch, setting.clone()))
                .collect(),
            ..Self::default()
        }
    }
}
