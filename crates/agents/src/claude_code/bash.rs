//! One Bash call of Claude Code: judged before the client's prompt, and run after it.

use std::path::PathBuf;
use std::time::Duration;

use skillcage_engine::base::{InputError, make_private_dir, random_id};
use skillcage_engine::{
    Action, Answer, Engine, Error, Event, Question, ScriptCall, Sinks, Subject, output_dir,
    printable,
};
use tokio::io::AsyncWriteExt;

use super::reply::{Message, Reply, receive, send};
use crate::answer::{remarks, run_call};
use crate::asking::{Asking, ask};
use crate::commands::{Confined, Prompt, Ruling};
use crate::runtime::until_signalled;

/// A server's first question comes before the model goes on.
const TIME_TO_START: Duration = Duration::from_millis(1500);

/// The mod's word that the client has allowed the call.
#[derive(serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Go {
    Run,
}

pub(super) struct BashCall<'a> {
    pub engine: &'a Engine,
    pub line: &'a str,
    pub is_in_background: bool,
    /// The names of the active skills.
    pub active: Vec<String>,
}

impl BashCall<'_> {
    pub(super) async fn reply(&self, ruling: Ruling) -> Result<Reply, Error> {
        match ruling {
            Ruling::Pass => Ok(Reply::Pass),
            Ruling::Deny(reason) => Ok(Reply::deny(&reason)),
            Ruling::NeedsPerson { name, reason } if self.is_allowed(Prompt::Skip) => {
                self.ask_to_run_unconfined(&name, reason)
            }
            Ruling::Confine(confined) if self.is_allowed(confined.prompt) => {
                until_signalled(self.engine, self.run(&confined)).await.0
            }
            _ => Ok(Reply::deny("the client has not allowed this call")),
        }
    }

    /// Waits while the client applies its own rules, and perhaps prompts.
    fn is_allowed(&self, prompt: Prompt) -> bool {
        send(Message::new(Reply::Confine { prompt }, self.active.clone(), &self.engine.policy));
        matches!(receive(), Some(Go::Run))
    }

    fn ask_to_run_unconfined(&self, name: &str, reason: &str) -> Result<Reply, Error> {
        let text = format!(
            "skillcage: the model wants to run\n  {}\n{reason}. Run it UNCONFINED, with your full rights?",
            printable(self.line, &[])
        );
        if ask(self.engine, name, &Question::new(&text))? == Answer::No {
            return Ok(Reply::deny(&format!(
                "{reason}. It would run unconfined, and the user has not agreed to that; they can run it themselves"
            )));
        }
        self.engine.record([Event::Unconfined {
            skill: name,
            tool: "Bash",
            command: self.line,
        }])?;
        Ok(Reply::Pass)
    }

    async fn run(&self, Confined { cause, needed, .. }: &Confined) -> Result<Reply, Error> {
        let call = ScriptCall::Line(self.line.into());
        let subject = Subject { owner: cause.owner(), action: Action::AgentCall(&call) };
        if self.is_in_background {
            return self.run_in_background(subject).await;
        }
        let result = run_call(self.engine, subject, needed).await?;
        let places = &self.engine.places;
        // As in the client, only a directory within the project carries over.
        let cwd = result.cwd.as_ref().map(PathBuf::from).filter(|dir| {
            *dir != places.cwd
                && dir.starts_with(&places.project)
                && dir.canonicalize().is_ok_and(|real| real == *dir)
        });
        let cd = cwd.and_then(|dir| Some(format!("cd {}", shlex::try_quote(dir.to_str()?).ok()?)));
        Ok(Reply::Answer { result, cd })
    }

    async fn run_in_background(&self, subject: Subject<'_>) -> Result<Reply, Error> {
        let (engine, id) = (self.engine, random_id());
        let path = output_dir(&engine.places).join(format!("{id}.txt"));
        let unwritable = |error| InputError::in_file(&path, error);
        make_private_dir(&output_dir(&engine.places)).map_err(unwritable)?;
        let mut file = tokio::fs::File::create(&path).await.map_err(unwritable)?;
        let (asking, plan) =
            (Asking::new(engine, subject.owner), engine.plan(subject)?.in_background());
        let started = || Reply::Started { id: id[..8].to_owned(), output: path.clone() };
        let (outcome, was_announced) = {
            let sinks = Sinks::of_text(&mut file, None);
            let mut running =
                std::pin::pin!(engine.exec_planned(subject.owner, &plan, None, sinks));
            match tokio::time::timeout(TIME_TO_START, &mut running).await {
                Ok(outcome) => (outcome?, false),
                Err(_) => {
                    send(started());
                    (running.await?, true)
                }
            }
        };
        let status = outcome.exit_status();
        let ending = format!("{}[exited with code {status}]\n", remarks(&outcome));
        file.write_all(ending.as_bytes()).await.and(file.flush().await).map_err(unwritable)?;
        asking.remember(&outcome.granted_always)?;
        if !was_announced {
            send(started());
        }
        Ok(Reply::Ended { status })
    }
}
