//! Gives a sandbox its proxy, and takes what the proxy sees to the notes and the audit log.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use skillcage_base::{InputError, Places, expand_home, lock_dir, path_key, real_path};
use skillcage_grants::{HostRule, Kind, PathPattern};
use skillcage_policy::{Permit, Plan, Policy, Request};
use skillcage_proxy::{HostAccess, Observer, Proxy, Push, RequestRecord};
use skillcage_sandbox::SandboxError;
use tokio::sync::watch;

use crate::audit::{Event, Recorder};
use crate::error::Error;
use crate::notes::{advice, note};
use crate::planner::Planner;
use crate::policy_files::machine;
use crate::project_grants::ProjectGrants;
use crate::pushes::objection_to_push;
use crate::questions::{Answer, MAX_QUESTIONS, Person, Question, asker};
use crate::surroundings::certificate_files;
use crate::variables::unconfined_env;

/// Each has a record, so these bound what one command adds to the audit log.
const MAX_REQUESTS: usize = 20_000;
const MAX_REFUSALS_RECORDED: usize = 200;
const MAX_NOTES: usize = 20;

/// There is none without a network grant or a person to ask.
pub(crate) fn proxy(permit: &Permit, planner: &Planner) -> Result<Option<Arc<Proxy>>, Error> {
    let (spec, places) = (permit.sandbox(), &planner.places);
    if !spec.hosts.needs_proxy() {
        return Ok(None);
    }
    for word in permit.credentials().iter().flat_map(|credential| &credential.from_command) {
        let path = real_path(&expand_home(
            word.rsplit('=').next().unwrap_or(word),
            &places.home,
            &places.home,
        ));
        if path.exists()
            && (spec.files.in_project(&path)
                || spec.files.allow_write.iter().any(|grant| grant.matches(&path)))
        {
            let cause = "a token's `from-command` runs it unconfined, and a skill could change it or what it loads; keep it outside the project and every write grant";
            return Err(InputError::in_file(path, cause).into());
        }
    }
    let env = certificate_files(places).chain(unconfined_env(places)).collect();
    let proxy = Proxy::new(
        spec.hosts.clone(),
        permit.credentials(),
        permit.mirror_logins(),
        env,
        places.home.clone(),
    )
    .map_err(SandboxError::at("start the proxy"))?;
    Ok(Some(Arc::new(proxy.with_stand_in(planner.stand_in.clone()))))
}

/// Watches the requests of one command line.
pub(crate) struct Requests {
    recorder: Recorder,
    run: String,
    skill: String,
    /// Who asks, as a question names them.
    pub asker: String,
    pub is_everyday: bool,
    pub is_lasting: bool,
    pub is_agents_shell: bool,
    pub signs_commits: bool,
    write_grants: Vec<PathPattern>,
    way_to_grant: Option<String>,
    print_note: Option<fn(&str)>,
    /// The person's answer to each request. The map is locked while a question stands.
    answers: Mutex<HashMap<String, bool>>,
    pub named_grants: BTreeSet<String>,
    pub places: Places,
    policy: Option<Policy>,
    person: Option<Arc<dyn Person>>,
    /// Set while a question stands.
    pub is_waiting: watch::Sender<bool>,
    open_questions: watch::Sender<usize>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    notes: Vec<String>,
    allowed: usize,
    refused: usize,
    granted_always: Request,
    declined: Request,
}

impl Requests {
    pub(crate) fn new(
        planner: &Planner,
        run: String,
        plan: &Plan,
        way_to_grant: Option<String>,
    ) -> Arc<Self> {
        let Planner { recorder, places, person, policy, .. } = planner;
        Arc::new(Self {
            recorder: recorder.clone(),
            run,
            skill: plan.owner().0.to_owned(),
            asker: asker(plan),
            is_everyday: plan.is_everyday(),
            is_lasting: plan.is_lasting(),
            is_agents_shell: plan.is_agents_shell(),
            signs_commits: plan.grants().signs_commits,
            write_grants: plan.grants().write.clone(),
            way_to_grant,
            print_note: planner.print_note,
            answers: Mutex::default(),
            named_grants: plan.grants().named.clone(),
            places: places.clone(),
            policy: person.as_ref().map(|_| policy.clone()),
            person: person.clone(),
            is_waiting: watch::Sender::default(),
            open_questions: watch::Sender::default(),
            seen: Mutex::default(),
        })
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the notes that have gathered since this was last called.
    pub(crate) fn take_notes(&self) -> Vec<String> {
        std::mem::take(&mut self.seen().notes)
    }

    /// Prints a note that the user needs while the command still runs, or keeps it for the end if there is no way to print.
    pub(crate) fn tell_at_once(&self, text: &str) {
        match self.print_note {
            Some(print) => print(&note(text)),
            None => self.note(text),
        }
    }

    pub(crate) fn advice(&self, flags: &str) -> String {
        advice(self.way_to_grant.as_deref(), flags)
    }

    /// Whether the command could have written this file.
    pub(crate) fn is_within_reach(&self, file: &Path) -> bool {
        file.starts_with("/tmp")
            || self.places.granted_project().is_some_and(|project| file.starts_with(project))
            || self.write_grants.iter().any(|grant| grant.matches(file))
    }

    /// Puts the question unless this command has had an answer to the same request.
    pub(crate) fn is_agreed(&self, question: &Question, request: Request) -> bool {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = answers.get(&request.to_string()) {
            return *known;
        } else if answers.len() >= MAX_QUESTIONS || !self.can_grant(&request) {
            return false;
        }
        *answers.entry(request.to_string()).or_insert(self.ask_to_grant(question, request))
    }

    /// A client may give up before the person answers, and "always" must count all the same.
    pub(crate) async fn all_answered(&self) {
        let _ = self.open_questions.subscribe().wait_for(|count| *count == 0).await;
    }

    pub(crate) fn granted_always(&self) -> Request {
        self.seen().granted_always.clone()
    }

    /// Nothing is done with the user's key or browser without its record.
    pub(crate) fn record_use(&self, kind: &str, subject: &str) -> std::io::Result<()> {
        let event = Event::Use { run: &self.run, skill: &self.skill, kind, subject };
        self.recorder.record([event]).map_err(|error| std::io::Error::other(error.to_string()))
    }

    pub(crate) fn declined(&self) -> Request {
        self.seen().declined.clone()
    }

    /// No answer counts without its record.
    fn ask(&self, question: &Question) -> Answer {
        let Some(person) = &self.person else { return Answer::No };
        let answer = question.put_to(&**person);
        let recorded = self.recorder.record([Event::Answer {
            skill: &self.skill,
            question: &question.text,
            answer,
        }]);
        recorded.map_or(Answer::No, |()| answer)
    }

    pub(crate) fn has_person(&self) -> bool {
        self.person.is_some()
    }

    /// Whether there is a person, and no ceiling keeps them from granting it.
    pub(crate) fn can_grant(&self, request: &Request) -> bool {
        self.policy.as_ref().is_some_and(|policy| policy.can_grant(request, machine(&self.places)))
    }

    /// Whether there is a person, and no ceiling keeps them from applying this write.
    pub(crate) fn can_apply(&self, path: &Path, kind: Kind) -> bool {
        self.policy
            .as_ref()
            .is_some_and(|policy| policy.check_applying(path, kind, machine(&self.places)).is_ok())
    }

    /// Whether the person agrees. `request` is what "always" stands for.
    pub(crate) fn ask_to_grant(&self, question: &Question, request: Request) -> bool {
        self.open_questions.send_modify(|count| *count += 1);
        self.is_waiting.send_replace(true);
        let answer = if self.is_everyday {
            self.ask_for_project(question, &request).unwrap_or_else(|error| {
                self.note(&format!("the answer could not be kept: {error}"));
                Answer::No
            })
        } else {
            self.ask(question)
        };
        let mut seen = self.seen();
        match answer {
            Answer::No => seen.declined = seen.declined.clone().with(request),
            Answer::Always if !self.is_everyday => {
                seen.granted_always = seen.granted_always.clone().with(request);
            }
            _ => {}
        }
        self.open_questions.send_modify(|count| {
            *count -= 1;
            self.is_waiting.send_replace(*count > 0);
        });
        answer != Answer::No
    }

    /// The calls of a session ask one at a time, so that one "always" answers for all that wait.
    fn ask_for_project(
        &self,
        question: &Question,
        request: &Request,
    ) -> Result<Answer, InputError> {
        let places = &self.places;
        // A question that stands in one session must not hold up another.
        let turns = places
            .state_dir()
            .join("sessions")
            .join(format!("{}.asking", path_key(Path::new(&self.recorder.session))));
        let _turn = lock_dir(&turns)?;
        if question.offers_always && request.is_within(&ProjectGrants::here(places)?) {
            return Ok(Answer::Always);
        }
        let answer = self.ask(&Question { is_for_project: true, ..question.clone() });
        if answer == Answer::Always {
            ProjectGrants::change(places, false, |stored| stored.with(request.clone()))?;
        }
        Ok(answer)
    }
}

impl Observer for Requests {
    fn record(&self, request: &RequestRecord<'_>) -> Result<(), String> {
        let mut seen = self.seen();
        let (count, budget) = match request.reason {
            Some(_) => (&mut seen.refused, MAX_REFUSALS_RECORDED),
            None => (&mut seen.allowed, MAX_REQUESTS),
        };
        *count += 1;
        if *count > budget {
            return Err(format!("blocked further requests: one command may make {MAX_REQUESTS}"));
        }
        drop(seen);
        let event = Event::Request { run: &self.run, skill: &self.skill, request };
        self.recorder.record([event]).map_err(|error| error.to_string())
    }

    fn grants(&self, host: &HostRule, access: HostAccess) -> bool {
        let request = match access {
            HostAccess::Download => {
                Request { download: vec![host.to_string()], ..Request::default() }
            }
            HostAccess::Whole => Request { network: vec![host.to_string()], ..Request::default() },
        };
        self.can_grant(&request)
            && self.ask_to_grant(&Question::about_grant(&self.asker, &request, ""), request)
    }

    fn objection_to_push(&self, push: &Push<'_>) -> Option<String> {
        objection_to_push(push, &self.places)
    }

    fn note(&self, text: &str) {
        let (notes, text) = (&mut self.seen().notes, note(text));
        if notes.len() < MAX_NOTES && !notes.contains(&text) {
            notes.push(text);
        }
    }
}
