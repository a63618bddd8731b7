//! What is known of a value in a program, and the scopes that hold values by name.

use std::collections::HashMap;
use std::rc::Rc;

use super::super::data::{Data, Holds};
use super::super::shell_roles::is_interpreter;
use super::syntax::{Function, Name};

/// These bound what one value costs to copy.
const MAX_ALTERNATIVES: usize = 4;
const MAX_PIECES: usize = 32;
const MAX_SPELLED_BYTES: usize = 4000;

/// An index into [`Scopes`].
pub(super) type ScopeId = usize;

#[derive(Clone, Debug)]
pub(super) struct Closure {
    pub function: Rc<Function>,
    pub scope: ScopeId,
    /// Whether it stands in the file that is being reported on.
    pub is_own: bool,
}

/// Part of a text.
#[derive(Clone, Debug)]
pub(super) enum ValuePiece {
    Known(Name),
    Unknown(Data),
}

#[derive(Clone, Debug, Default)]
pub(super) struct ProgramValue {
    /// Apart from what its fields hold.
    pub data: Data,
    /// The dotted name of what a library gives, such as `requests.Session.post`.
    pub library: Option<Name>,
    /// The name of a package of the bundle, whose members may be further files.
    pub package: Option<Name>,
    /// What a call of it may run.
    pub functions: Vec<Closure>,
    /// Where its fields may be.
    pub fields: Vec<ScopeId>,
    pub is_class: bool,
    /// If it is a list whose start is known.
    pub items: Option<Rc<[ProgramValue]>>,
    /// If it is a text of which something is known.
    pub pieces: Option<Rc<[ValuePiece]>>,
}

impl From<Data> for ProgramValue {
    fn from(data: Data) -> Self {
        Self { data, ..Self::default() }
    }
}

/// Whether a command that starts with this text names its program, so that the rest is only arguments.
fn names_program(text: &str) -> bool {
    text.split_whitespace().next().is_some_and(|word| !is_interpreter(word) && !word.ends_with('/'))
}

impl ProgramValue {
    pub(super) fn of_text(text: &Name) -> Self {
        let pieces = Some([ValuePiece::Known(Rc::clone(text))].into());
        Self { pieces, ..Data::of_text(text).into() }
    }

    pub(super) fn of_scope(scope: ScopeId) -> Self {
        Self { fields: vec![scope], ..Self::default() }
    }

    /// `data` is that of all the items.
    pub(super) fn of_list(items: Vec<Self>, mut data: Data) -> Self {
        // `["git", *words]` is one list. Lists within lists would also grow without bound.
        let spliced = items
            .into_iter()
            .flat_map(|item| item.items.as_ref().map(|own| own.to_vec()).unwrap_or(vec![item]));
        let items: Vec<_> = spliced.take(MAX_PIECES).collect();
        if items.first().and_then(Self::text).is_some_and(names_program) {
            data.holds |= Holds::OWN_COMMAND;
        }
        Self { items: Some(items.into()), ..data.into() }
    }

    /// Each part comes with all of its data.
    pub(super) fn joined(parts: Vec<(Self, Data)>) -> Self {
        let mut all = Data::default();
        parts.iter().for_each(|(_, data)| all.add(data));
        if parts.iter().any(|(part, _)| part.items.is_some()) {
            return Self::of_list(parts.into_iter().map(|(part, _)| part).collect(), all);
        }
        let mut pieces = Vec::new();
        for (part, data) in parts {
            for piece in part.pieces.map_or(vec![ValuePiece::Unknown(data)], |own| own.to_vec()) {
                match (pieces.last_mut(), piece) {
                    (_, ValuePiece::Known(text)) if text.is_empty() => {}
                    (Some(ValuePiece::Known(last)), ValuePiece::Known(text))
                        if last.len() + text.len() <= MAX_SPELLED_BYTES =>
                    {
                        *last = format!("{last}{text}").into();
                    }
                    (_, piece) => pieces.push(piece),
                }
            }
        }
        pieces.truncate(MAX_PIECES);
        match pieces.as_slice() {
            [ValuePiece::Known(text)] => return Self::of_text(text),
            [ValuePiece::Known(start), ..] if start.contains(' ') && names_program(start) => {
                all.holds |= Holds::OWN_COMMAND;
            }
            _ => {}
        }
        Self { pieces: Some(pieces.into()), ..all.into() }
    }

    /// Its text, if all of it is known.
    pub(super) fn text(&self) -> Option<&str> {
        if let [ValuePiece::Known(text)] = self.pieces.as_deref()? { Some(text) } else { None }
    }

    /// Makes it a value that may also be `other`.
    pub(super) fn add(&mut self, other: &Self) {
        // A spelling that leaves out the data of the other side would hide that data.
        let hides = |one: &Self| one.pieces.is_none() && one.data.matters();
        let is_hidden = hides(self) || hides(other);
        self.pieces = self.pieces.take().or(other.pieces.clone()).filter(|_| !is_hidden);
        self.data.add(&other.data);
        self.library = self.library.take().or(other.library.clone());
        self.package = self.package.take().or(other.package.clone());
        self.is_class |= other.is_class;
        let length = |value: &Self| value.items.as_ref().map(|items| items.len());
        if length(other) > length(self) {
            self.items.clone_from(&other.items);
        }
        for closure in &other.functions {
            let is_known =
                self.functions.iter().any(|own| Rc::ptr_eq(&own.function, &closure.function));
            if !is_known && self.functions.len() < MAX_ALTERNATIVES {
                self.functions.push(closure.clone());
            }
        }
        for scope in &other.fields {
            if !self.fields.contains(scope) && self.fields.len() < MAX_ALTERNATIVES {
                self.fields.push(*scope);
            }
        }
    }
}

/// The variables of a function or a file, or the fields of an object.
#[derive(Default)]
pub(super) struct Variables {
    pub parent: Option<ScopeId>,
    pub values: HashMap<Name, ProgramValue>,
    /// The data of all its fields.
    pub all: Data,
    /// The names that mean the variables outside.
    pub outer: Vec<Name>,
}

#[derive(Default)]
pub(super) struct Scopes(Vec<Variables>);

impl Scopes {
    pub(super) fn open(&mut self, parent: Option<ScopeId>) -> ScopeId {
        self.0.push(Variables { parent, ..Variables::default() });
        self.0.len() - 1
    }

    /// The nearest scope from `start` on that has this name.
    pub(super) fn holder(&self, start: ScopeId, name: &str) -> Option<ScopeId> {
        let mut chain = std::iter::successors(Some(start), |scope| self[*scope].parent);
        chain.find(|scope| self[*scope].values.contains_key(name))
    }

    /// The data of a value, together with that of its fields.
    pub(super) fn whole(&self, value: &ProgramValue) -> Data {
        let mut data = value.data.clone();
        value.fields.iter().for_each(|scope| data.add(&self[*scope].all));
        data
    }

    pub(super) fn field(&self, object: &ProgramValue, name: &str) -> Option<ProgramValue> {
        let mut found = object.fields.iter().filter_map(|scope| self[*scope].values.get(name));
        let mut first = found.next()?.clone();
        found.for_each(|other| first.add(other));
        Some(first)
    }

    /// Gives whether that has brought data that matters.
    pub(super) fn add_to(&mut self, scope: ScopeId, name: &Name, value: &ProgramValue) -> bool {
        let data = self.whole(value);
        self[scope].all.add(&data);
        let held = self[scope].values.entry(Rc::clone(name)).or_default();
        let before = held.data.holds;
        held.add(value);
        data.matters() && !before.contains(data.holds)
    }
}

impl std::ops::Index<ScopeId> for Scopes {
    type Output = Variables;

    fn index(&self, scope: ScopeId) -> &Variables {
        &self.0[scope]
    }
}

impl std::ops::IndexMut<ScopeId> for Scopes {
    fn index_mut(&mut self, scope: ScopeId) -> &mut Variables {
        &mut self.0[scope]
    }
}
