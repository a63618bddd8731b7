//! What all connections of one sandbox share.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use skillcage_grants::{Credential, HostRule, HostRules, MirrorLogin, Route};
use tokio::sync::{Mutex, OnceCell};

use crate::StandIn;
use crate::authority::Authority;
use crate::dial::DialError;
use crate::java_trust::key_store;
use crate::observer::{HostAccess, Observer};
use crate::upstream::{Destination, OpenedStream, Protocols, Upstream};

const PEM_LINE_BYTES: usize = 48;
/// Past this many, a skill is only wearing its user down.
const MAX_QUESTIONS: usize = 20;

/// The way out for one sandbox. It listens on no port.
pub struct Proxy {
    /// A person's answers add to them.
    rules: RwLock<Arc<HostRules>>,
    /// Held while a question stands.
    asked: Mutex<Vec<(HostRule, HostAccess)>>,
    pub(crate) upstream: Upstream,
    pub(crate) credentials: Vec<(Credential, OnceCell<Result<String, String>>)>,
    pub(crate) logins: Vec<MirrorLogin>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) home: PathBuf,
    pub(crate) authority: Authority,
    /// What plays the network in a trial. If there is one, nothing is dialled.
    pub(crate) stand_in: Option<Arc<dyn StandIn>>,
}

impl Proxy {
    /// `env` and `home` are the user's own. A token is fetched when a request first needs it.
    pub fn new(
        rules: HostRules,
        credentials: &[Credential],
        logins: &[MirrorLogin],
        env: BTreeMap<String, String>,
        home: PathBuf,
    ) -> io::Result<Self> {
        Ok(Self {
            rules: RwLock::new(Arc::new(rules)),
            asked: Mutex::default(),
            upstream: Upstream::new(&env),
            credentials: credentials
                .iter()
                .map(|credential| (credential.clone(), OnceCell::new()))
                .collect(),
            logins: logins.to_vec(),
            env,
            home,
            authority: Authority::new()?,
            stand_in: None,
        })
    }

    /// Has `stand_in` play every host that is not denied.
    #[must_use]
    pub fn with_stand_in(self, stand_in: Option<Arc<dyn StandIn>>) -> Self {
        Self { stand_in, ..self }
    }

    /// What the sandbox should trust, as PEM and as a Java key store.
    pub fn trust(&self) -> (String, Vec<u8>) {
        let mut certificates = vec![self.authority.certificate()];
        // A connection that is carried whole shows the server's own certificate.
        if self.rules().allow.iter().any(HostRule::names_other_port) {
            certificates
                .extend(self.upstream.trusted().flatten().map(|certificate| certificate.to_vec()));
        }
        let pem = |certificate: &Vec<u8>| {
            let lines: String = certificate
                .chunks(PEM_LINE_BYTES)
                .map(|line| BASE64_STANDARD.encode(line) + "\n")
                .collect();
            format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
        };
        (certificates.iter().map(pem).collect(), key_store(&certificates).unwrap_or_default())
    }

    pub(crate) fn rules(&self) -> Arc<HostRules> {
        Arc::clone(&self.rules.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Puts each question once, and adds what is granted to the rules.
    pub(crate) async fn ask(
        &self,
        target: &Destination,
        access: HostAccess,
        observer: &Arc<dyn Observer>,
    ) {
        let (rules, question) = (self.rules(), (target.rule(), access));
        if !rules.asks || rules.denial(&target.host, Some(target.port)).is_some() {
            return;
        }
        if self.stand_in.is_some() {
            let mut rules = self.rules.write().unwrap_or_else(PoisonError::into_inner);
            return Arc::make_mut(&mut rules).allow.push(target.rule());
        }
        let mut asked = self.asked.lock().await;
        if asked.len() >= MAX_QUESTIONS
            || asked.contains(&question)
            || self.rules().allows_whole(&target.host, target.port)
        {
            return;
        }
        asked.push(question);
        let (observer, host) = (Arc::clone(observer), target.rule());
        let (answer, answered) = tokio::sync::oneshot::channel();
        // Not the runtime's thread: that would keep the process alive until someone answers.
        std::thread::spawn(move || answer.send(observer.grants(&host, access)));
        if answered.await == Ok(true) {
            let mut rules = self.rules.write().unwrap_or_else(PoisonError::into_inner);
            match access {
                HostAccess::Download => {
                    Arc::make_mut(&mut rules).routes.push(Route::download(target.rule()))
                }
                HostAccess::Whole => Arc::make_mut(&mut rules).allow.push(target.rule()),
            }
        }
    }

    pub(crate) async fn open(
        &self,
        target: &Destination,
        protocols: Protocols,
    ) -> Result<OpenedStream, String> {
        if let Some(stand_in) = &self.stand_in {
            return Ok(crate::stand_in::open(Arc::clone(stand_in), target.host.clone()));
        }
        let shown = target.rule();
        self.upstream.open(&self.rules(), target, protocols).await.map_err(|error| match error {
            DialError::LocalAddress(address) => format!(
                "blocked network access to {shown}: {error}; allow it with --allow-net {address}"
            ),
            DialError::Io(_) => format!("could not reach {shown}: {error}"),
        })
    }

    /// Whether a token may be sent to the target, or come back from it.
    pub(crate) fn has_secret_for(&self, Destination { host, port, .. }: &Destination) -> bool {
        self.credentials.iter().any(|(credential, _)| credential.host.grants(host, Some(*port)))
            || self.logins.iter().any(|login| login.is_for(host, *port))
    }
}
