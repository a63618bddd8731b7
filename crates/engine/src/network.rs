//! Gives a sandbox its proxy, and takes what the proxy sees to the notes and the audit log.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use serde_json::json;
use skillcage_proxy::{Observer, Proxy, RequestRecord};
use skillcage_sandbox::{SandboxError, Spec};

use crate::audit::{AuditLog, mask_all};
use crate::confinement::real;
use crate::notes::note;
use crate::{Engine, Error, Plan};

const CA_FILE: &str = ".skillcage-ca.pem";
/// Between them these reach OpenSSL, curl, git, Go, Python, Node, Deno, cargo and the AWS tools.
const CA_VARIABLES: &[&str] = &[
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];
const MAX_NOTES: usize = 20;

/// There is none without a network grant.
pub(crate) fn proxy(
    engine: &Engine,
    plan: &Plan,
    spec: &mut Spec,
) -> Result<Option<Arc<Proxy>>, Error> {
    let (places, grants) = (&engine.places, &plan.grants);
    if grants.hosts.reachable().next().is_none() {
        return Ok(None);
    }
    // A token's command runs unconfined, so the project must not supply its program.
    let is_outside = |dir: &&str| {
        dir.starts_with('/')
            && !spec.files.project.iter().any(|project| {
                Path::new(dir).starts_with(project) || real(Path::new(dir)).starts_with(project)
            })
    };
    let mut env = places.env.clone();
    env.entry("PATH".into()).and_modify(|path| {
        *path = path.split(':').filter(is_outside).collect::<Vec<_>>().join(":")
    });
    let proxy = Proxy::new(grants.hosts.clone(), &grants.credentials, env, places.home.clone())
        .map_err(SandboxError::at("start the proxy"))?;
    spec.home_files.insert(CA_FILE.into(), proxy.ca_bundle());
    spec.home_variables.extend(CA_VARIABLES.iter().map(|name| (name.to_string(), CA_FILE.into())));
    Ok(Some(Arc::new(proxy)))
}

/// Watches the requests of one command line.
pub(crate) struct Requests {
    log: AuditLog,
    run: String,
    skill: String,
    notes: Mutex<Vec<String>>,
}

impl Requests {
    pub(crate) fn new(engine: &Engine, plan: &Plan, index: usize) -> Arc<Self> {
        Arc::new(Self {
            log: engine.audit_log(),
            run: plan.run_id(index),
            skill: plan.skill_name.clone(),
            notes: Mutex::default(),
        })
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

impl Observer for Requests {
    fn record(&self, request: &RequestRecord<'_>) -> Result<(), String> {
        let mut event = json!(request);
        for (key, value) in [("event", "request"), ("run", &self.run), ("skill", &self.skill)] {
            event[key] = value.into();
        }
        mask_all(&mut event);
        self.log.append(vec![event]).map_err(|error| Error::Audit(error).to_string())
    }

    fn note(&self, text: &str) {
        let (mut notes, text) =
            (self.notes.lock().unwrap_or_else(PoisonError::into_inner), note(text));
        if notes.len() < MAX_NOTES && !notes.contains(&text) {
            notes.push(text);
        }
    }
}
