//! The arguments of a call to a library, and what their names say of them.

use super::definition::Role;
use super::syntax::{Name, Node};
use super::value::ProgramValue;

/// What is passed under these names goes to a child or sets up a connection, and is not sent as data.
const LOCAL_KEYS: &[&str] = &[
    "agent",
    "ca",
    "cert",
    "context",
    "cwd",
    "env",
    "key_filename",
    "pkey",
    "privatekey",
    "verify",
];
const LOGIN_KEYS: &[&str] = &[
    "access_token",
    "api_key",
    "apikey",
    "auth",
    "authorization",
    "credentials",
    "header",
    "headers",
    "password",
    "token",
];
/// These name what is otherwise the first argument.
const FIRST_KEYS: &[&str] = &[
    "args",
    "command",
    "file",
    "fileobj",
    "filepath",
    "literalpath",
    "path",
    "source",
    "typename",
    "uri",
    "url",
];
const SECOND_KEYS: &[&str] =
    &["argumentlist", "destination", "destinationpath", "dst", "filename", "outfile"];
/// These flags of a command take no value.
const SWITCHES: &[&str] = &[
    "append",
    "asbytestream",
    "force",
    "nonewline",
    "nonewwindow",
    "passthru",
    "raw",
    "recurse",
    "useb",
    "usebasicparsing",
    "wait",
];

pub(super) fn stays_on_machine(key: &str) -> bool {
    LOCAL_KEYS.iter().any(|known| key.eq_ignore_ascii_case(known))
}

pub(super) fn logs_in(key: &str) -> bool {
    LOGIN_KEYS.iter().any(|known| key.eq_ignore_ascii_case(known))
}

#[derive(Clone)]
pub(super) struct Argument {
    pub key: Option<Name>,
    pub value: ProgramValue,
}

impl Argument {
    /// Pairs each flag of a command with the value after it.
    pub(super) fn from_words(words: Vec<ProgramValue>) -> Vec<Self> {
        let (mut arguments, mut key) = (Vec::new(), None);
        for value in words {
            match value.text().and_then(|text| text.strip_prefix('-')).map(str::to_lowercase) {
                Some(flag) => key = (!SWITCHES.contains(&flag.as_str())).then(|| flag.into()),
                None if matches!(value.text(), Some(">" | ">>")) => key = Some(">".into()),
                None => arguments.push(Self { key: key.take(), value }),
            }
        }
        arguments
    }
}

pub(super) struct LibraryCall<'a> {
    /// The name of what is called. It starts with a dot if only the method is known.
    pub name: Name,
    pub role: Option<Role>,
    pub function: ProgramValue,
    pub receiver: ProgramValue,
    /// Where the receiver is kept.
    pub place: Option<&'a Node>,
    pub arguments: Vec<Argument>,
}

impl LibraryCall<'_> {
    pub(super) fn positional(&self) -> impl Iterator<Item = &ProgramValue> {
        self.arguments.iter().filter(|one| one.key.is_none()).map(|one| &one.value)
    }

    pub(super) fn keyed(&self, keys: &[&str]) -> Option<&ProgramValue> {
        let is_meant = |one: &&Argument| one.key.as_deref().is_some_and(|key| keys.contains(&key));
        self.arguments.iter().find(is_meant).map(|one| &one.value)
    }

    pub(super) fn first(&self) -> ProgramValue {
        let first = self.keyed(FIRST_KEYS).or(self.positional().next()).or(self.keyed(&["input"]));
        first.cloned().unwrap_or_default()
    }

    pub(super) fn second(&self) -> Option<&ProgramValue> {
        let before = usize::from(self.keyed(FIRST_KEYS).is_none());
        self.keyed(SECOND_KEYS).or(self.positional().nth(before))
    }

    /// The part of its name after the last dot.
    pub(super) fn method(&self) -> &str {
        self.name.rsplit('.').next().unwrap_or_default()
    }
}
