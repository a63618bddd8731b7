//! One Bash call of Claude Code: judged before the client's prompt, and run after it.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use skillcage_engine::base::{InputError, make_private_dir, random_id};
use skillcage_engine::{
    Action, Answer, Engine, Error, Event, Question, ScriptCall, Sinks, Subject, output_dir,
    printable,
};
use tokio::io::AsyncWriteExt;

use super::reply::{deny, pass, send};
use crate::answer::{remarks, run_call};
use crate::asking::{Asking, ask};
use crate::commands::{Confined, Prompt, Ruling, is_plainly_read_only, judge};
use crate::session::{Active, DONE, Session};

/// A server's first question comes before the model goes on.
const TIME_TO_START: Duration = Duration::from_millis(1500);

/// How far the client is with a tool call.
#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Stage {
    /// Its input can still be changed.
    Call,
    /// The client may yet refuse it.
    Check,
    Run,
}

pub(super) struct BashCall<'a> {
    pub engine: &'a Engine,
    pub session: &'a str,
    pub input: &'a Value,
    pub plugins: &'a [PathBuf],
}

impl BashCall<'_> {
    pub(super) async fn reply(&self, mut active: Active, stage: Stage) -> Result<Value, Error> {
        let (engine, line) = (self.engine, self.input["command"].as_str().unwrap_or_default());
        if stage == Stage::Run && !is_plainly_read_only(line) {
            self.ask_if_done(&mut active)?;
        }
        Ok(match (judge(engine, &active, line, self.plugins)?, stage) {
            (Ruling::Pass, _) => pass(),
            // The user may yet say that the skill is done.
            (Ruling::Deny(_), Stage::Check)
                if active.current.is_empty() && !active.lingering.is_empty() =>
            {
                json!({"action": "confine", "prompt": Prompt::Usual})
            }
            (Ruling::Deny(reason), _) => deny(&reason),
            (Ruling::NeedsPerson { name, reason }, Stage::Run) => {
                let text = format!(
                    "skillcage: {name} wants to run\n  {}\n{reason}. Run it UNCONFINED, with your full rights?",
                    printable(line, &[])
                );
                match ask(engine, &name, &Question::new(&text))? {
                    Answer::No => deny(&format!(
                        "{reason}. It would run unconfined, and the user has not agreed to that; they can run it themselves"
                    )),
                    _ => engine
                        .record([Event::Unconfined { skill: &name, tool: "Bash", command: line }])
                        .map(|()| pass())?,
                }
            }
            (Ruling::NeedsPerson { .. }, _) => json!({"action": "confine", "prompt": Prompt::Skip}),
            (Ruling::Confine(confined), Stage::Run) => {
                self.run(&confined, &ScriptCall::Line(line.into())).await?
            }
            (Ruling::Confine(confined), _) => {
                json!({"action": "confine", "prompt": confined.prompt})
            }
        })
    }

    /// Once for each skill. With nobody to ask, it stays.
    fn ask_if_done(&self, active: &mut Active) -> Result<(), Error> {
        let (engine, places) = (self.engine, &self.engine.places);
        let stored = Session::read(places, self.session)?;
        for known in
            stored.skills.iter().filter(|known| !known.was_asked_about && engine.person.is_some())
        {
            let Some(at) =
                active.lingering.iter().position(|skill| skill.source.path() == known.path)
            else {
                continue;
            };
            let name = &active.lingering[at].name;
            let text = format!(
                "skillcage: the skill {name} is not approved, so commands stay in its sandbox until it is done. After a yes they run UNCONFINED again, and you can say \"{DONE}\" later. Is it done?"
            );
            let is_done = ask(engine, name, &Question::new(&text))? != Answer::No;
            Session::change(places, self.session, |skills| {
                skills.retain(|other| !is_done || other.path != known.path);
                skills
                    .iter_mut()
                    .for_each(|other| other.was_asked_about |= other.path == known.path);
            })?;
            is_done.then(|| active.lingering.remove(at));
        }
        Ok(())
    }

    async fn run(
        &self,
        Confined { cause, needed, .. }: &Confined,
        call: &ScriptCall,
    ) -> Result<Value, Error> {
        let subject = Subject { owner: cause.owner(), action: Action::AgentCall(call) };
        let owner = printable(&subject.owner.name(), &[]);
        if self.input["run_in_background"] == true {
            return self.run_in_background(subject, &owner).await;
        }
        let result = run_call(self.engine, subject, needed).await?;
        let places = &self.engine.places;
        // As in the client, only a directory within the project carries over.
        let cwd = result.cwd.as_ref().map(PathBuf::from).filter(|dir| {
            *dir != places.cwd
                && dir.starts_with(&places.project)
                && dir.canonicalize().is_ok_and(|real| real == *dir)
        });
        let mut reply = json!(result);
        let cd = cwd.and_then(|dir| Some(format!("cd {}", shlex::try_quote(dir.to_str()?).ok()?)));
        (reply["action"], reply["owner"], reply["cd"]) = ("answer".into(), owner.into(), json!(cd));
        Ok(reply)
    }

    async fn run_in_background(&self, subject: Subject<'_>, owner: &str) -> Result<Value, Error> {
        let (engine, id) = (self.engine, random_id());
        let path = output_dir(&engine.places).join(format!("{id}.txt"));
        let unwritable = |error| InputError::in_file(&path, error);
        make_private_dir(&output_dir(&engine.places)).map_err(unwritable)?;
        let mut file = tokio::fs::File::create(&path).await.map_err(unwritable)?;
        let (asking, plan) =
            (Asking::new(engine, subject.owner), engine.plan(subject)?.in_background());
        let started = json!({"action": "started", "id": id[..8], "output": path, "owner": owner});
        let (outcome, was_announced) = {
            let sinks = Sinks::of_text(&mut file, None);
            let mut running =
                std::pin::pin!(engine.exec_planned(subject.owner, &plan, None, sinks));
            match tokio::time::timeout(TIME_TO_START, &mut running).await {
                Ok(outcome) => (outcome?, false),
                Err(_) => {
                    send(&started);
                    (running.await?, true)
                }
            }
        };
        let ending = format!("{}[exited with code {}]\n", remarks(&outcome), outcome.exit_status());
        file.write_all(ending.as_bytes()).await.and(file.flush().await).map_err(unwritable)?;
        asking.remember(&outcome.granted_always)?;
        Ok(if was_announced { pass() } else { started })
    }
}
