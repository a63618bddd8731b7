//! Gives a sandbox its proxy, and takes what the proxy sees to the notes and the audit log.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use skillcage_base::{InputError, Places, expand_home, real_path};
use skillcage_policy::Permit;
use skillcage_proxy::{Observer, Proxy, RequestRecord};
use skillcage_sandbox::SandboxError;

use crate::audit::{Event, Recorder};
use crate::error::Error;
use crate::notes::note;

const MAX_NOTES: usize = 20;

/// There is none without a network grant.
pub(crate) fn proxy(permit: &Permit, places: &Places) -> Result<Option<Arc<Proxy>>, Error> {
    let spec = permit.sandbox();
    if spec.hosts.reachable().next().is_none() {
        return Ok(None);
    }
    // A token's command runs unconfined, so the project must not supply its program.
    let is_outside = |dir: &&str| {
        dir.starts_with('/')
            && !spec.files.project.iter().any(|project| {
                Path::new(dir).starts_with(project)
                    || real_path(Path::new(dir)).starts_with(project)
            })
    };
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
    let mut env = places.env.clone();
    env.entry("PATH".into()).and_modify(|path| {
        *path = path.split(':').filter(is_outside).collect::<Vec<_>>().join(":")
    });
    let proxy = Proxy::new(spec.hosts.clone(), permit.credentials(), env, places.home.clone())
        .map_err(SandboxError::at("start the proxy"))?;
    Ok(Some(Arc::new(proxy)))
}

/// Watches the requests of one command line.
pub(crate) struct Requests {
    recorder: Recorder,
    run: String,
    skill: String,
    notes: Mutex<Vec<String>>,
}

impl Requests {
    pub(crate) fn new(recorder: Recorder, run: String, skill: String) -> Arc<Self> {
        Arc::new(Self { recorder, run, skill, notes: Mutex::default() })
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Observer for Requests {
    fn record(&self, request: &RequestRecord<'_>) -> Result<(), String> {
        let event = Event::Request { run: &self.run, skill: &self.skill, request };
        self.recorder.record([event]).map_err(|error| error.to_string())
    }

    fn note(&self, text: &str) {
        let (mut notes, text) =
            (self.notes.lock().unwrap_or_else(PoisonError::into_inner), note(text));
        if notes.len() < MAX_NOTES && !notes.contains(&text) {
            notes.push(text);
        }
    }
}
