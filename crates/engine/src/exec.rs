//! Runs one script call on a skill's behalf.

use std::fmt;
use std::io::Read;

use skillcage_sandbox::SandboxError;
use skillcage_skill::Skill;
use tokio::io::AsyncWrite;

use crate::run::{Outcome, Runner, Sinks};
use crate::{Engine, Error};

/// What the agent wants to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ScriptCall {
    /// A bash command line.
    Line(String),
    /// A program and its arguments, none of which is parsed as shell.
    Words(Vec<String>),
}

impl fmt::Display for ScriptCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => f.write_str(line),
            Self::Words(words) => {
                f.write_str(&shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())
            }
        }
    }
}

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
        self.record_decisions(skill, &plan)?;
        let approvals = plan.approvals()?;
        let runner = Runner::open(self, skill, &plan)?;
        let Streams { mut stdin, stdout, stderr } = streams;
        let (stdin_end, mut feeder) = std::io::pipe().map_err(SandboxError::at("make pipes"))?;
        std::thread::spawn(move || feed(&mut stdin, &mut feeder));
        let outcome = runner.run(0, approvals[0], stdin_end, Sinks { stdout, stderr }).await;
        let closed = runner.close().await;
        outcome.and_then(|outcome| closed.map(|()| outcome))
    }
}

fn feed(stdin: &mut dyn Read, pipe: &mut dyn std::io::Write) {
    // The command sees the end of its input, whichever side failed.
    let _ = std::io::copy(stdin, pipe);
}
