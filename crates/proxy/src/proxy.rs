//! What all connections of one sandbox share.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use skillcage_grants::{Credential, HostRule, HostRules};
use tokio::sync::OnceCell;

use crate::authority::Authority;
use crate::dial::DialError;
use crate::upstream::{Stream, Target, Upstream};

const PEM_LINE_BYTES: usize = 48;

/// The way out for one sandbox. It listens on no port.
pub struct Proxy {
    pub(crate) rules: HostRules,
    pub(crate) upstream: Upstream,
    pub(crate) credentials: Vec<(Credential, OnceCell<Result<String, String>>)>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) home: PathBuf,
    pub(crate) authority: Authority,
}

impl Proxy {
    /// `env` and `home` are the user's own. A token is fetched when a request first needs it.
    pub fn new(
        rules: HostRules,
        credentials: &[Credential],
        env: BTreeMap<String, String>,
        home: PathBuf,
    ) -> io::Result<Self> {
        let credentials =
            credentials.iter().map(|credential| (credential.clone(), OnceCell::new())).collect();
        Ok(Self {
            rules,
            upstream: Upstream::new(&env)?,
            credentials,
            env,
            home,
            authority: Authority::new()?,
        })
    }

    /// What the sandbox should trust, as PEM.
    pub fn ca_bundle(&self) -> String {
        let mut bundle = self.authority.certificate();
        // A connection that is carried whole shows the server's own certificate.
        if self.rules.allow.iter().any(HostRule::names_other_port) {
            for certificate in self.upstream.trusted().flatten() {
                let lines = certificate
                    .chunks(PEM_LINE_BYTES)
                    .map(|line| BASE64_STANDARD.encode(line) + "\n");
                bundle += &format!(
                    "-----BEGIN CERTIFICATE-----\n{}-----END CERTIFICATE-----\n",
                    lines.collect::<String>()
                );
            }
        }
        bundle
    }

    pub(crate) async fn open(&self, target: &Target) -> Result<Box<dyn Stream>, String> {
        let shown = HostRule::for_target(&target.host, Some(target.port));
        self.upstream.open(&self.rules, target).await.map_err(|error| match error {
            DialError::LocalAddress(address) => format!(
                "blocked network access to {shown}: {error}; allow it with --allow-net {address}"
            ),
            DialError::Io(_) => format!("could not reach {shown}: {error}"),
        })
    }
}
