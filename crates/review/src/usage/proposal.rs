//! The smallest policy under which the logged work would pass.
//!
//! Any user can write their own log, so each item is judged here, whatever the record says of it.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use serde::Serialize;
use serde_json::json;
use skillcage_engine::base::{credentials, strip_home};
use skillcage_engine::grants::HostRule;
use skillcage_engine::grants::protected::has_protected_name;
use skillcage_engine::grants::secrets::has_secret_path;
use skillcage_engine::policy::{is_digest, open_interpreter};
use skillcage_engine::printable;

use super::summary::{EVERYDAY, named};
use super::tally::{Counts, GrantList, Key, Tally, Usage};
use crate::analysis::sensitive::{danger_of_writing, is_credential};

/// The built-in grants that hand out no token or key.
const PLAIN_GRANTS: &[&str] = &["git-write", "open-pages", "open-ports", "project-write"];
/// A variable with one of these in its name is for a person to grant. An address can hold a password.
const SECRET_NAME_PARTS: &[&str] = &[
    "AUTH", "CERT", "CONN", "COOKIE", "CRED", "DSN", "KEY", "PASS", "PRIVATE", "PWD", "SECRET",
    "SESSION", "TOKEN", "URI", "URL", "WEBHOOK",
];
/// What is readable there needs no grant, and what is written there runs for everyone.
const SYSTEM_FOLDERS: &[&str] = &[
    "/bin", "/boot", "/dev", "/etc", "/lib", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr",
    "/var/run",
];
/// So many digits in a row are a date, a time or a counter.
const DIGITS_OF_A_STAMP: usize = 4;
const MAX_SECONDS: f64 = 3600.0;

/// As `audit suggest --format json` prints it.
#[derive(Default, Serialize)]
pub struct Proposal {
    version: u32,
    approve: Vec<ProposedApproval>,
    everyday: ProposedGrants,
    /// What looks like theft.
    flagged: Vec<ProposalRemark>,
    /// What was needed, and is for a person to decide.
    left_out: Vec<ProposalRemark>,
}

#[derive(Serialize)]
struct ProposedApproval {
    name: String,
    digest: String,
    allow: ProposedGrants,
    machines: usize,
}

#[derive(Default, Serialize)]
struct ProposedGrants {
    #[serde(flatten)]
    lists: BTreeMap<GrantList, Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seconds: Option<f64>,
}

#[derive(Serialize)]
struct ProposalRemark {
    name: String,
    digest: Option<String>,
    text: String,
}

impl Usage {
    /// Proposes a policy. It has no credential in it, and nothing for a skill that looks like a thief.
    pub fn proposal(&self) -> Proposal {
        let mut proposal = Proposal { version: 1, ..Proposal::default() };
        for (key, tally) in &self.tallies {
            proposal.add(key, tally);
        }
        proposal
    }
}

fn objection_to_path(path: &str, list: GrantList) -> Option<&'static str> {
    let in_home = strip_home(Path::new(path));
    let parts = || Path::new(path).components().filter(|part| *part != Component::CurDir);
    let holds_credentials = in_home.is_some_and(|rest| {
        credentials::IN_HOME.iter().any(|known| Path::new(known).starts_with(rest))
    });
    let is_a_home =
        ["/home", "/root", "/Users"].iter().any(|homes| Path::new(path).starts_with(homes));
    let has_dot_name_in_home = in_home.is_some_and(|rest| rest.to_string_lossy().starts_with('.'));
    if is_credential(path)
        || holds_credentials
        || has_secret_path(path.trim_start_matches("./").as_bytes())
    {
        Some("it is or holds a credential")
    } else if path.contains(['*', '?', '[', '{', '\\', '$'])
        || parts().any(|part| part == Component::ParentDir)
    {
        Some("it is no plain path")
    } else if is_a_home || (path.starts_with('/') && parts().count() <= 2) {
        Some("it is too wide, or in someone's home")
    } else if SYSTEM_FOLDERS.iter().any(|folder| Path::new(path).starts_with(folder)) {
        Some("it is the system's")
    } else if list == GrantList::Read && has_dot_name_in_home {
        Some("a tool's own files may hold a credential")
    } else if list == GrantList::Write
        && (has_dot_name_in_home
            || (path.starts_with(['/', '~']) && parts().any(|part| part.as_os_str() == "bin"))
            || danger_of_writing(path).is_some()
            || has_protected_name(Path::new(path)))
    {
        Some("what is written there may act by itself")
    } else {
        None
    }
}

/// Why an item is not proposed, if it is not.
fn objection(list: GrantList, item: &str) -> Option<&'static str> {
    let is_name =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    match list {
        _ if item != printable(item, &[]) || item.contains("[masked") => {
            Some("it is not plain text")
        }
        GrantList::Read | GrantList::Write => objection_to_path(item, list),
        GrantList::Download | GrantList::Network
            if item.contains('*') || item.parse::<HostRule>().is_err() =>
        {
            Some("it is not one host")
        }
        GrantList::Env if may_name_a_secret(item) || !is_name(item) => {
            Some("it may be a credential")
        }
        GrantList::Grants if !PLAIN_GRANTS.contains(&item) => Some("it uses a credential"),
        GrantList::Commands if !names_one_program(item) || open_interpreter(item).is_some() => {
            Some("it would allow any code")
        }
        _ => None,
    }
}

fn may_name_a_secret(variable: &str) -> bool {
    let name = variable.to_ascii_uppercase();
    SECRET_NAME_PARTS.iter().any(|part| name.contains(part))
        || name.split('_').any(|word| word == "PAT")
}

fn names_one_program(rule: &str) -> bool {
    let program = rule.split(' ').next().unwrap_or_default();
    !program.is_empty() && program != "Bash" && !program.contains(['*', '?', '('])
}

/// The next run writes another file than one with a stamp in its name, so that calls for its folder.
fn lasting_form(list: GrantList, item: &str) -> &str {
    let has_stamp = |name: &str| {
        name.split(|c: char| !c.is_ascii_digit()).any(|run| run.len() >= DIGITS_OF_A_STAMP)
    };
    match item.rsplit_once('/') {
        Some((folder, name))
            if list == GrantList::Write
                && has_stamp(name)
                && folder.contains('/')
                && objection(list, folder).is_none() =>
        {
            folder
        }
        _ => item,
    }
}

/// Leaves out what another item covers.
fn without_covered(
    mut lists: BTreeMap<GrantList, Vec<String>>,
) -> BTreeMap<GrantList, Vec<String>> {
    let all = lists.clone();
    let of = |list| all.get(&list).into_iter().flatten();
    let writes_project = of(GrantList::Grants).any(|name| name == "project-write");
    let lies_below =
        |item: &String, other: &String| item != other && Path::new(item).starts_with(other);
    for (list, items) in &mut lists {
        items.sort();
        items.dedup();
        items.retain(|item| match list {
            GrantList::Read => {
                !of(GrantList::Read).any(|other| lies_below(item, other))
                    && !of(GrantList::Write).any(|other| Path::new(item).starts_with(other))
            }
            GrantList::Write => {
                !of(GrantList::Write).any(|other| lies_below(item, other))
                    && (!writes_project || item.starts_with(['/', '~']))
            }
            GrantList::Download => !of(GrantList::Network).any(|host| host == item),
            _ => true,
        });
    }
    lists.retain(|_, items| !items.is_empty());
    lists
}

impl Proposal {
    fn add(&mut self, key: &Key, tally: &Tally) {
        let (name, digest) = match key {
            Key::Version { name, digest } => {
                (name.as_str(), Some(digest).filter(|digest| is_digest(digest)))
            }
            Key::Everyday => (EVERYDAY, None),
        };
        let remark =
            |text: String| ProposalRemark { name: name.to_owned(), digest: digest.cloned(), text };
        let place = named(&tally.machines);
        self.flagged.extend(tally.suspicions.keys().map(|text| {
            remark(if digest.is_some() { format!("{text}, on {place}") } else { text.clone() })
        }));
        if !tally.suspicions.is_empty() && *key != Key::Everyday {
            return;
        }
        let mut left_out: BTreeMap<&str, Counts> = BTreeMap::new();
        let mut lists: BTreeMap<GrantList, Vec<String>> = BTreeMap::new();
        for (list, (item, count)) in tally
            .wanted
            .iter()
            .flat_map(|(list, items)| items.iter().map(move |item| (*list, item)))
        {
            match objection(list, item) {
                Some(cause) => left_out.entry(cause).or_default().extend([(item.clone(), *count)]),
                None => lists.entry(list).or_default().push(lasting_form(list, item).to_owned()),
            }
        }
        left_out
            .entry("it is or holds a credential")
            .or_default()
            .extend(tally.credentials.clone());
        let described = left_out.iter().filter(|(_, items)| !items.is_empty());
        self.left_out
            .extend(described.map(|(cause, items)| remark(format!("{}: {cause}", named(items)))));
        if !tally.refusals.is_empty() {
            self.left_out
                .push(remark(format!("no grant helps with this: {}", named(&tally.refusals))));
        }
        let seconds =
            tally.seconds.filter(|seconds| *seconds > 0.0).map(|seconds| seconds.min(MAX_SECONDS));
        let allow = ProposedGrants { lists: without_covered(lists), seconds };
        match (key, digest) {
            (Key::Everyday, _) => self.everyday = allow,
            _ if allow.is_empty() && !tally.lacks_approval => {}
            (_, Some(digest)) => self.approve.push(ProposedApproval {
                name: name.to_owned(),
                digest: digest.clone(),
                allow,
                machines: tally.machines.len(),
            }),
            (_, None) => self.left_out.push(remark(
                "its digest is not in the log, so it cannot be approved from there".into(),
            )),
        }
    }

    /// Whether anything looks like theft.
    pub fn has_flagged(&self) -> bool {
        !self.flagged.is_empty()
    }

    /// A policy file. What is flagged or left out stands in its comments.
    pub fn yaml(&self) -> String {
        let mut lines = vec![
            "# The least that the logged work needs. Read it before you deploy it.".to_owned(),
            "version: 1".into(),
        ];
        if !self.approve.is_empty() {
            lines.push("\napprove:".into());
        }
        for ProposedApproval { name, digest, allow, machines } in &self.approve {
            lines.push(format!(
                "  - name: {}  # machines: {machines}\n    digest: {digest}",
                quoted(name)
            ));
            lines.extend(allow.lines("allow", "    "));
        }
        if !self.everyday.is_empty() {
            lines.push(String::new());
        }
        lines.extend(self.everyday.lines("everyday", ""));
        let sections = [
            ("This looks like THEFT, and nothing is proposed for it:", &self.flagged),
            ("This was needed too, and is left out:", &self.left_out),
        ];
        for (heading, remarks) in sections.into_iter().filter(|(_, remarks)| !remarks.is_empty()) {
            lines.push(format!("\n# {heading}"));
            lines.extend(remarks.iter().map(|ProposalRemark { name, text, .. }| {
                format!("#   {}", ascii(&format!("{name}: {text}")))
            }));
        }
        let mut blocked: Vec<_> = self
            .flagged
            .iter()
            .filter_map(|remark| Some((remark.digest.as_ref()?, &remark.name)))
            .collect();
        blocked.dedup();
        if !blocked.is_empty() {
            lines.push("\n# To block those:\n# block:".into());
        }
        lines.extend(
            blocked
                .iter()
                .map(|(digest, name)| format!("#   - digest: {digest}  # {}", ascii(name))),
        );
        lines.join("\n") + "\n"
    }
}

/// YAML ends a line, and so a comment, at more characters than the line feed.
fn ascii(text: &str) -> String {
    let escaped = |c: char| {
        if c == ' ' || c.is_ascii_graphic() {
            c.to_string()
        } else {
            format!("\\U{:08x}", u32::from(c))
        }
    };
    text.chars().map(escaped).collect()
}

fn quoted(text: &str) -> String {
    ascii(&json!(text).to_string())
}

impl ProposedGrants {
    fn is_empty(&self) -> bool {
        self.lists.is_empty() && self.seconds.is_none()
    }

    fn lines(&self, key: &str, indent: &str) -> Vec<String> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut lines = vec![format!("{indent}{key}:")];
        for (list, items) in &self.lists {
            lines.push(format!("{indent}  {}:", format!("{list:?}").to_lowercase()));
            lines.extend(items.iter().map(|item| format!("{indent}    - {}", quoted(item))));
        }
        lines.extend(self.seconds.map(|seconds| format!("{indent}  seconds: {seconds}")));
        lines
    }
}
