//! Proves on this very system that the sandbox starts and holds.

use skillcage_policy::Policy;
use skillcage_sandbox::{Ending, SandboxError};
use skillcage_skill::{Candidate, Origin, Places, Skill, SourceFile};

use crate::{Engine, Error, Launcher, ScriptCall, Streams, confinement};

impl Engine {
    /// Runs a confined command that must work, and must fail to read a file planted outside.
    pub async fn try_sandbox(launcher: Launcher, places: &Places) -> Result<(), Error> {
        let planted = tempfile::tempdir_in(confinement::temp_dir(places))
            .map_err(SandboxError::at("make a temporary directory"))?;
        let canary = planted.path().join("canary");
        std::fs::write(&canary, "canary").map_err(SandboxError::at("plant a file"))?;

        let engine = Self::with_policy(launcher, places.clone(), Policy::standard(places)?);
        let file = planted.path().join("trial.md");
        let source = SourceFile::new(&file, "---\nallowed-tools: Bash\n---\n");
        let skill = Skill::parse(
            source,
            &Candidate { name: "trial".into(), origin: Origin::Path, file },
            None,
        )?;
        let script =
            r#"echo control >"$TMPDIR/file" && cat "$TMPDIR/file" && ! cat "$0" 2>/dev/null"#;
        let call = ScriptCall::Words(
            ["sh", "-c", script, &canary.to_string_lossy()].map(str::to_owned).into(),
        );

        let mut output = Vec::new();
        let outcome = engine
            .exec(
                &skill,
                &call,
                Streams { stdin: Box::new(std::io::empty()), stdout: &mut output, stderr: None },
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
