//! Runs one script call on a skill's behalf.

use std::io::{PipeReader, Read};

use skillcage_policy::{Owner, Plan, ScriptCall};
use skillcage_sandbox::SandboxError;
use skillcage_skill::Skill;
use tokio::io::AsyncWrite;

use crate::engine::Engine;
use crate::error::Error;
use crate::outcome::Outcome;

use crate::runner::{Runner, Sinks};

/// A script call's standard streams. The command itself only ever holds pipes.
pub struct Streams<'a> {
    /// Read on a thread of its own, which ends when this does or when the command has gone.
    pub stdin: Box<dyn Read + Send>,
    /// Gets the output, masked.
    pub stdout: &'a mut (dyn AsyncWrite + Unpin + Send),
    /// Gets the error output, masked. Without one, it is merged into `stdout`.
    pub stderr: Option<&'a mut (dyn AsyncWrite + Unpin + Send)>,
}

impl Engine {
    /// Decides a script call and runs it. A command that fails is an [`Outcome`], not an error.
    pub async fn exec(
        &self,
        skill: &Skill,
        call: &ScriptCall,
        streams: Streams<'_>,
    ) -> Result<Outcome, Error> {
        let plan = self.plan_exec(skill, call)?;
        let Streams { mut stdin, stdout, stderr } = streams;
        let (stdin_end, mut feeder) = std::io::pipe().map_err(SandboxError::at("make pipes"))?;
        // The command sees the end of its input, whichever side failed.
        std::thread::spawn(move || std::io::copy(&mut stdin, &mut feeder));
        self.exec_planned(
            Owner::Skill(skill),
            &plan,
            Some(stdin_end),
            Sinks::of_text(stdout, stderr),
        )
        .await
    }

    /// Runs the one command of a plan that was made for `owner`. Without `stdin` it gets `/dev/null`,
    /// since `rg` searches a pipe, even an empty one, instead of the folder.
    pub async fn exec_planned(
        &self,
        owner: Owner<'_>,
        plan: &Plan,
        stdin: Option<PipeReader>,
        sinks: Sinks<'_>,
    ) -> Result<Outcome, Error> {
        let run = self.record_decisions(owner, plan)?;
        let [line] = plan.lines_to_run().map_err(Clone::clone)? else {
            return Err(plan.text.error(0, "is not one command").into());
        };
        if plan.unconfined().is_some() {
            return self.run_unconfined(plan, (0, line), &run, stdin, sinks).await;
        }
        let permit = self.permit(plan)?;
        let runner = Runner::open(self, plan, &permit, run)?;
        match runner.run(0, stdin, sinks).await {
            Ok(ended) => Ok(runner.finish(vec![ended], None)?.remove(0)),
            Err(error) => runner.finish(Vec::new(), Some(&error)).and(Err(error)),
        }
    }
}
