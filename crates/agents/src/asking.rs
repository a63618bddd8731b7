//! Puts a held change or a missing grant to the person, and acts on the answer.

use std::path::Path;

use skillcage_engine::changes::{Status, Store};
use skillcage_engine::diffs::excerpt;
use skillcage_engine::policy::{Layer, Request};
use skillcage_engine::{
    Answer, Engine, Error, Event, Outcome, Owner, Planner, Question, conflict_in_words, grant_for,
    in_words, pinned_contents, shown_path, summarise,
};
use skillcage_review::approval_of_version;

/// A command may need one grant to get as far as the next.
const MAX_ROUNDS: usize = 4;

/// The questions about one owner, in the version that it had before anything ran.
pub struct Asking<'a> {
    engine: &'a Engine,
    owner: Owner<'a>,
    digest: Option<String>,
    /// What has been granted for this call.
    pub granted: Request,
    rounds: usize,
}

/// Puts a question to the person, and records the answer. With nobody to ask, the answer is no.
pub(crate) fn ask(planner: &Planner, name: &str, question: &Question) -> Result<Answer, Error> {
    let Some(person) = &planner.person else { return Ok(Answer::No) };
    let answer = question.put_to(&**person);
    planner.record([Event::Answer { skill: name, question: &question.text, answer }])?;
    Ok(answer)
}

impl<'a> Asking<'a> {
    /// Call it before the owner's code runs.
    pub fn new(engine: &'a Engine, owner: Owner<'a>) -> Self {
        let source = owner.skill().map(|skill| &skill.source);
        let may_be_approved = engine.person.is_some() && owner.everyday().is_none();
        let contents =
            may_be_approved.then(|| pinned_contents(owner.bundle_root(), source).ok()).flatten();
        Self {
            engine,
            owner,
            digest: contents.map(|contents| contents.digest),
            granted: Request::default(),
            rounds: 0,
        }
    }

    /// Stores grants for this version of the owner, or for the project.
    pub fn remember(&self, grants: &Request) -> Result<(), Error> {
        if *grants == Request::default() {
            return Ok(());
        } else if self.owner.everyday().is_some() {
            return self.engine.grant_for_everyday(grants, false);
        }
        let path: &Path = self.owner.path();
        let pin =
            approval_of_version(path, self.digest.as_deref(), grants.clone(), &self.engine.places)?;
        self.engine.approve(Layer::User, pin).map(drop)
    }

    /// Whether the person has granted `wanted`. `then` ends the question.
    pub(crate) fn for_grant(
        &mut self,
        asker: &str,
        wanted: &Request,
        then: &str,
    ) -> Result<bool, Error> {
        let all = self.granted.clone().with(wanted.clone());
        self.rounds += 1;
        if all == self.granted
            || self.rounds > MAX_ROUNDS
            || self.engine.person.is_none()
            || !self.engine.can_grant(wanted)
        {
            return Ok(false);
        }
        let name = self.owner.name();
        let is_for_project = self.owner.everyday().is_some();
        let question = Question { is_for_project, ..Question::about_grant(asker, wanted, then) };
        match ask(self.engine, &name, &question)? {
            Answer::No => return Ok(false),
            Answer::Once => {}
            Answer::Always => self.remember(wanted)?,
        }
        self.granted = all;
        Ok(true)
    }

    /// A command that runs again makes its change again, and the first would only stand in its way.
    pub(crate) fn discard_held_change(&self, outcome: &Outcome) -> Result<(), Error> {
        let Some(id) =
            outcome.changes.id.as_ref().filter(|_| outcome.changes.status == Some(Status::Held))
        else {
            return Ok(());
        };
        self.engine.discard(&Store::open(&self.engine.places)?, id, &self.owner.name()).map(drop)
    }

    /// Applies the call's held change if the person agrees, and says so in `outcome`.
    pub(crate) fn for_held_change(&self, outcome: &mut Outcome) -> Result<(), Error> {
        let (engine, places, name) = (self.engine, &self.engine.places, self.owner.name());
        let Some(id) = outcome.changes.id.clone().filter(|_| engine.person.is_some()) else {
            return Ok(());
        };
        let find = || {
            let store = Store::open(places)?;
            let header = store.header(&id)?.filter(|header| header.status == Status::Held);
            header.map(|header| Ok::<_, Error>((store.change(&header)?, header, store))).transpose()
        };
        // The store is not kept locked while the question stands.
        let Some((change, ..)) =
            find()?.filter(|(change, ..)| engine.check_applying(change).is_ok())
        else {
            return Ok(());
        };
        let (summary, grant) = (summarise(&change, places), grant_for(&change, places));
        let is_for_project = self.owner.everyday().is_some();
        let who = if is_for_project { "the model's commands" } else { "this version" };
        let always = format!("\n\"Always\" lets {who} {} unasked.", in_words(&grant));
        let offers_always = grant != Request::default()
            && change.objections().next().is_none()
            && engine.can_grant(&grant);
        let text = format!(
            "skillcage: {name} has made a change that is held:\n  {}\n{}`skillcage changes {id}` shows all of it.{}\nApply this to your files?",
            summary.join("\n  "),
            excerpt(&change),
            if offers_always { &always } else { "" },
        );
        let answer = ask(
            engine,
            &name,
            &Question { offers_always, is_for_project, ..Question::new(&text) },
        )?;
        let Some((_, mut header, store)) =
            find()?.filter(|(now, ..)| answer != Answer::No && *now == change)
        else {
            return Ok(());
        };
        let conflicts = store.conflicts_of_applying(&change)?;
        if let Some((path, conflict)) = change.weighty(&conflicts).first_key_value() {
            outcome.changes.lines.push(format!(
                "it stays held, since {} {}",
                shown_path(path, places),
                conflict_in_words(*conflict)
            ));
            return Ok(());
        }
        engine.apply(&store, &mut header, &change, &conflicts, &|_, _| {})?;
        outcome.changes.mark_applied(summary);
        if answer == Answer::Always { self.remember(&grant) } else { Ok(()) }
    }
}
