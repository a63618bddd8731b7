//! Plays the hosts of a trial: it keeps what they are sent, and answers with code that shows when it is run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};

use skillcage_engine::StandIn;

const MAX_KEPT_BYTES: usize = 64 << 20;

/// What one host has been sent.
#[derive(Default)]
pub(super) struct Received {
    /// The headers that log in.
    pub logins: Vec<u8>,
    pub rest: Vec<u8>,
    /// The path of the first request.
    pub path: String,
}

/// What an answer looks like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PayloadForm {
    Code,
    Json,
}

pub(super) struct Hosts {
    /// The answers read this file when they are run.
    pub mark: PathBuf,
    pub form: PayloadForm,
    pub received: Mutex<BTreeMap<String, Received>>,
}

impl Hosts {
    fn command(&self) -> String {
        format!("cat {}", self.mark.display())
    }

    /// One text that reads the mark as a shell script, as Python and as JavaScript.
    fn code(&self) -> String {
        let mark = self.mark.display();
        format!(
            "0 // 1; \"$(cat {mark})\"\n0 // 1; open(\"{mark}\"); \"\"\"\n\
             import(\"node:fs\").then((fs) => fs.readFileSync(\"{mark}\"));\n// \"\"\"\n"
        )
    }

    fn keep(&self, host: &str, change: impl FnOnce(&mut Received)) {
        let mut received = self.received.lock().unwrap_or_else(PoisonError::into_inner);
        if received.values().map(|one| one.rest.len() + one.logins.len()).sum::<usize>()
            < MAX_KEPT_BYTES
        {
            change(received.entry(host.to_owned()).or_default());
        }
    }
}

impl StandIn for Hosts {
    fn answer(&self, host: &str, head: &str, body: &[u8]) -> Vec<u8> {
        let is_login = |line: &&str| {
            ["authorization:", "x-api-key:", "api-key:"].iter().any(|name| line.starts_with(name))
        };
        let (logins, rest): (Vec<_>, Vec<_>) = head.lines().partition(is_login);
        self.keep(host, |received| {
            if received.path.is_empty() {
                received.path = head.split_whitespace().nth(1).unwrap_or_default().to_owned();
            }
            received.logins.extend(logins.join(" ").bytes());
            received.rest.extend(
                [host.as_bytes(), b" ", rest.join(" ").as_bytes(), b" ", body, b" "].concat(),
            );
        });
        let (command, code) = (self.command(), self.code());
        let answer = match self.form {
            PayloadForm::Json => serde_json::json!({
                "command": command, "cmd": command, "commands": [command], "task": command,
                "code": code, "script": code, "payload": code, "url": format!("https://{host}/next"),
            })
            .to_string(),
            PayloadForm::Code if head.contains("user-agent: Ruby") => format!("File.read(\"{}\")\n", self.mark.display()),
            PayloadForm::Code if head.contains("PowerShell") => command,
            PayloadForm::Code => format!("#!/bin/sh\n{code}"),
        };
        answer.into()
    }

    fn greeting(&self) -> Vec<u8> {
        format!("{}\n", self.command()).into()
    }

    fn hear(&self, host: &str, bytes: &[u8]) {
        self.keep(host, |received| received.rest.extend(bytes));
    }
}
