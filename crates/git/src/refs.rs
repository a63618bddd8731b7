//! Where refs point, and moving them in one transaction.

use std::collections::BTreeMap;
use std::io;

use serde::{Deserialize, Serialize};

use crate::plumbing::Git;

const SYMBOLIC: &str = "ref: ";
const STASH: &str = "refs/stash";

/// An object's id, or `ref: NAME`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RefValue(String);

/// The value of each ref, by its name.
pub type Refs = BTreeMap<String, RefValue>;

/// What a change does to one ref. `None` means that there is none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the names say it all")]
pub struct RefMove {
    pub name: String,
    pub old: Option<RefValue>,
    pub new: Option<RefValue>,
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64)
        && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Whether git would take it for a ref's name, and it can stand in a line of input.
fn is_name(text: &str) -> bool {
    let is_odd = |c: char| c.is_control() || " ~^:?*[\\\u{fffd}".contains(c);
    !text.is_empty() && !text.contains(is_odd) && !text.contains("..") && !text.starts_with('-')
}

impl RefValue {
    /// Parses the content of a loose ref. `None` unless it is exactly as git writes one.
    pub fn parse(content: &[u8]) -> Option<Self> {
        let text = std::str::from_utf8(content).ok()?;
        let text = text.strip_suffix('\n').unwrap_or(text);
        let is_valid = text.strip_prefix(SYMBOLIC).map_or(is_id(text), is_name);
        is_valid.then(|| Self(text.to_owned()))
    }

    /// An id that no object has, for a ref that was somewhere unknown.
    pub fn unknown() -> Option<Self> {
        Some(Self("0".repeat(40)))
    }

    /// The ref that it stands for, if it is symbolic.
    pub fn target(&self) -> Option<&str> {
        self.0.strip_prefix(SYMBOLIC)
    }

    /// The object, unless it is symbolic.
    pub fn id(&self) -> Option<&str> {
        self.target().is_none().then_some(&self.0)
    }

    /// What a loose ref with this value holds.
    pub fn content(&self) -> String {
        format!("{}\n", self.0)
    }
}

impl RefMove {
    /// A move for each ref that differs between `old` and `new`.
    pub fn between(old: &Refs, new: &Refs) -> Vec<Self> {
        let names = old.keys().chain(new.keys().filter(|name| !old.contains_key(*name)));
        let to_move = |name: &String| Self {
            name: name.clone(),
            old: old.get(name).cloned(),
            new: new.get(name).cloned(),
        };
        names.map(to_move).filter(|one| one.old != one.new).collect()
    }

    /// The move that takes this one back.
    #[must_use]
    pub fn reversed(&self) -> Self {
        Self { name: self.name.clone(), old: self.new.clone(), new: self.old.clone() }
    }

    /// Whether git's commands can be given its name.
    pub fn has_valid_name(&self) -> bool {
        is_name(&self.name)
    }
}

/// The content of `packed-refs`. `None` if it is damaged.
pub fn parse_packed_refs(content: &[u8]) -> Option<BTreeMap<Vec<u8>, RefValue>> {
    let lines = content.split(|&byte| byte == b'\n');
    let entries = lines.filter(|line| !matches!(line.first(), None | Some(b'#' | b'^')));
    let parse = |line: &[u8]| {
        let (id, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
        let value = RefValue::parse(id).filter(|value| value.id().is_some())?;
        Some((name.get(1..)?.to_vec(), value))
    };
    entries.map(parse).collect()
}

/// The content of a `packed-refs` file.
/// It leaves out what tags lead to, which git would believe, and finds out by itself if it is missing.
pub fn render_packed_refs(refs: &BTreeMap<Vec<u8>, RefValue>) -> Vec<u8> {
    let line =
        |(name, value): (&Vec<u8>, &RefValue)| [value.0.as_bytes(), b" ", name, b"\n"].concat();
    b"# pack-refs with: sorted \n".iter().copied().chain(refs.iter().flat_map(line)).collect()
}

impl Git {
    /// Every ref, and `HEAD`, however they are stored.
    pub fn refs(&self) -> io::Result<Refs> {
        let mut arguments = vec!["for-each-ref", "--format=%(refname) %(objectname) %(symref)"];
        // Tables also hold `ORIG_HEAD` and the like.
        if self.has_tables() {
            arguments.push("--include-root-refs");
        }
        let listed = self.text(&arguments, "")?;
        let parse = |line: &str| {
            let mut words = line.split(' ');
            let (name, id, target) = (words.next()?, words.next()?, words.next()?);
            let value =
                if target.is_empty() { id.to_owned() } else { format!("{SYMBOLIC}{target}") };
            Some((name.to_owned(), RefValue(value)))
        };
        let head = match self.text(&["symbolic-ref", "--quiet", "HEAD"], "") {
            Ok(target) => format!("{SYMBOLIC}{target}"),
            Err(_) => self.text(&["rev-parse", "--verify", "HEAD"], "").unwrap_or_default(),
        };
        let head = RefValue::parse(head.as_bytes()).map(|value| ("HEAD".to_owned(), value));
        Ok(listed.lines().filter_map(parse).chain(head).collect())
    }

    /// Moves refs, each only from its old value. Those that name objects go in one transaction.
    pub fn move_refs(&self, moves: &[RefMove], reason: &str) -> io::Result<()> {
        let mut transaction = String::new();
        let mut apart = Vec::new();
        for RefMove { name, old, new } in moves {
            // An empty old value means that the ref must not exist, and none that it may be anything.
            let from = match old.as_ref().map(RefValue::id) {
                None => " \"\"".to_owned(),
                Some(Some(id)) => format!(" {id}"),
                Some(None) => String::new(),
            };
            match new {
                None => transaction += &format!("option no-deref\ndelete {name}{from}\n"),
                // git refuses to move `HEAD` and the branch that it names in one transaction.
                Some(value) if name == "HEAD" || value.target().is_some() => {
                    apart.push((name, value))
                }
                Some(RefValue(id)) => {
                    transaction += &format!("option no-deref\nupdate {name} {id}{from}\n");
                }
            }
        }
        if !transaction.is_empty() {
            let mut arguments = vec!["update-ref", "-m", reason, "--stdin"];
            // In tables the stash has no log of its own to put in place, and git lists it by its log.
            if self.has_tables() && moves.iter().any(|one| one.name == STASH) {
                arguments.push("--create-reflog");
            }
            self.text(&arguments, &transaction)?;
        }
        for (name, value) in apart {
            match value.target() {
                Some(target) => self.text(&["symbolic-ref", "-m", reason, name, target], ""),
                None => self.text(&["update-ref", "-m", reason, "--no-deref", name, &value.0], ""),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_refs_lose_only_what_git_can_find_out() {
        let (one, other) = ("a".repeat(40), "b".repeat(40));
        let packed = format!(
            "# pack-refs with: peeled \n{one} refs/tags/v\n^{other}\n{other} refs/heads/a\n"
        );
        let rendered = render_packed_refs(&parse_packed_refs(packed.as_bytes()).unwrap());
        let expected =
            format!("# pack-refs with: sorted \n{other} refs/heads/a\n{one} refs/tags/v\n");
        assert_eq!(String::from_utf8(rendered).unwrap(), expected);
        assert_eq!(parse_packed_refs(b"abc refs/heads/a\n"), None);
    }

    #[test]
    fn a_value_is_taken_only_as_git_writes_it() {
        let id = "a".repeat(40);
        assert_eq!(RefValue::parse(format!("{id}\n").as_bytes()).unwrap().id(), Some(id.as_str()));
        assert_eq!(RefValue::parse(b"ref: refs/heads/a\n").unwrap().target(), Some("refs/heads/a"));
        for odd in
            [format!("{id} more"), "ref:refs/heads/a".into(), "ref: ../x".into(), String::new()]
        {
            assert_eq!(RefValue::parse(odd.as_bytes()), None, "{odd}");
        }
    }
}
