//! Proves on this very system that the sandbox starts and holds.

use skillcage_base::Places;
use skillcage_grants::Ending;
use skillcage_policy::{Action, Owner, Policy, ScriptCall, Subject};
use skillcage_sandbox::{Launcher, SandboxError};

use crate::engine::Engine;
use crate::error::Error;
use crate::planner::Planner;
use crate::policy_files::machine;
use crate::runner::Sinks;
use crate::surroundings;

impl Engine {
    /// Runs a confined command that must work, and must fail to read a file planted outside.
    pub async fn try_sandbox(launcher: Launcher, places: &Places) -> Result<(), Error> {
        let planted = tempfile::tempdir_in(surroundings::temp_dir(places))
            .map_err(SandboxError::at("make a temporary directory"))?;
        let canary = planted.path().join("canary");
        std::fs::write(&canary, "canary").map_err(SandboxError::at("plant a file"))?;

        let planner =
            Planner::new(places.clone(), Policy::standard(machine(places))?).marking_trials();
        let engine = Self::with_planner(launcher, planner);
        let file = planted.path().join("trial");
        let owner = Owner::Path(&file);
        let script = r#"echo control >"$TMPDIR/file" && read -r x <"$TMPDIR/file" && echo "$x" && ! (: <"$0") 2>/dev/null"#;
        let call = ScriptCall::Words(
            ["/bin/sh", "-c", script, &canary.to_string_lossy()].map(str::to_owned).into(),
        );

        let mut output = Vec::new();
        let outcome = engine
            .exec_planned(
                owner,
                &engine.plan(Subject { owner, action: Action::Trial(&call) })?,
                None,
                Sinks::of_text(&mut output, None),
            )
            .await?;
        if outcome.report.ending == Ending::Exited(0) && output == b"control\n" {
            return Ok(());
        }
        Err(SandboxError::Unavailable(format!(
            "the trial printed {:?}",
            String::from_utf8_lossy(&output)
        ))
        .into())
    }
}
