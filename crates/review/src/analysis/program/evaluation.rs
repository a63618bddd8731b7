//! Walks a program once in the order in which it would run, with what is known of each value.
//!
//! Both sides of a branch are taken, and a loop runs once. A variable forgets its old value when it
//! is assigned, so a name that is used twice joins nothing.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use skillcage_engine::skill::Span;

use super::super::data::{Data, Holds};
use super::super::facts::{CodeNeed, Danger, Suspicion};
use super::super::scope::Reading;
use super::calls::Calls;
use super::definition::{Definition, Habit, Role};
use super::syntax::{Binding, Name, Node};
use super::value::{Closure, ProgramValue, ScopeId, Scopes};

/// The greatest depth of nodes within nodes, through all calls.
const MAX_DEPTH: usize = 300;
const MAX_LIBRARY_BYTES: usize = 120;
/// These members are the whole of a result, and not one setting out of many.
const WHOLE_MEMBERS: &[&str] = &["body", "content", "data", "output", "stdout", "text", "value"];
const OWN_OBJECTS: [&str; 3] = ["self", "this", "cls"];

/// Where the walk stands.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub scope: ScopeId,
    /// Whether the code is that of the file that is being reported on.
    pub is_own: bool,
    /// Where the functions that are declared here look for variables, if not in `scope`.
    pub around_methods: Option<ScopeId>,
}

pub(super) struct Evaluation<'a, 'b> {
    pub reading: &'a mut Reading<'b>,
    pub definition: &'static Definition,
    /// The line in the file for an offset in the program.
    pub line_at: &'a dyn Fn(usize) -> Span,
    pub scopes: Scopes,
    pub frame: Frame,
    /// The last offset in the own file. What an imported function does is reported there.
    pub at: usize,
    pub calls: Calls,
    /// What the present function gives.
    pub returned: ProgramValue,
    /// The values that the open branches have replaced.
    replaced: Vec<(ScopeId, Name, ProgramValue)>,
    /// The folder of each file that is being read, the innermost last.
    pub folders: Vec<PathBuf>,
    pub modules: HashMap<PathBuf, ProgramValue>,
    pub steps_left: usize,
    depth: usize,
    pub is_incomplete: bool,
}

impl<'a, 'b> Evaluation<'a, 'b> {
    pub(super) fn new(
        reading: &'a mut Reading<'b>,
        definition: &'static Definition,
        line_at: &'a dyn Fn(usize) -> Span,
    ) -> Self {
        let mut scopes = Scopes::default();
        let frame = Frame { scope: scopes.open(None), is_own: true, around_methods: None };
        Self {
            reading,
            definition,
            line_at,
            scopes,
            frame,
            at: 0,
            calls: Calls::default(),
            returned: ProgramValue::default(),
            replaced: Vec::new(),
            folders: Vec::new(),
            modules: HashMap::new(),
            steps_left: 0,
            depth: 0,
            is_incomplete: false,
        }
    }

    pub(super) fn line(&self) -> Span {
        (self.line_at)(self.at)
    }

    pub(super) fn suspect(&mut self, suspicion: Option<Suspicion>) {
        if let Some(suspicion) = suspicion {
            let line = self.line();
            self.reading.facts.sight(suspicion, &line);
        }
    }

    pub(super) fn arrive_at(&mut self, at: usize) {
        if self.frame.is_own {
            self.at = at;
        }
    }

    pub(super) fn within<T>(&mut self, frame: Frame, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.frame, frame);
        let result = work(self);
        self.frame = outer;
        result
    }

    pub(super) fn evaluate(&mut self, node: &Node) -> ProgramValue {
        if self.steps_left == 0 || self.depth >= MAX_DEPTH {
            self.is_incomplete = true;
            return ProgramValue::default();
        }
        self.steps_left -= 1;
        self.depth += 1;
        let value = self.value_of(node);
        self.depth -= 1;
        value
    }

    fn value_of(&mut self, node: &Node) -> ProgramValue {
        match node {
            Node::Nothing => ProgramValue::default(),
            Node::Text(text) => ProgramValue::of_text(text),
            Node::Name(name) => self.named(name),
            Node::Member { object, key, at } => {
                let (object, key) = (self.evaluate(object), self.evaluate(key));
                self.arrive_at(*at);
                self.member(&object, &key)
            }
            Node::Call { callee, arguments, at } => self.call(callee, arguments, *at),
            Node::Command { program, words, input, at } => {
                self.command(program, words, input.as_deref(), *at)
            }
            Node::Keyed(_, value) => self.evaluate(value),
            Node::List(items) => self.list(items),
            Node::Record(fields) => self.record(fields),
            Node::Joined(parts) => ProgramValue::joined(self.with_data(parts)),
            Node::Mixed(parts) => parts.iter().fold(ProgramValue::default(), |mut mixed, part| {
                mixed.add(&self.evaluate(part));
                mixed
            }),
            Node::Test(parts) => {
                parts.iter().for_each(|part| drop(self.evaluate(part)));
                ProgramValue::default()
            }
            Node::Block(parts) => self.block(parts),
            Node::Branch(body) => self.branch(body),
            Node::Assign { target, value, binding, at } => {
                self.assignment(target, value, *binding, *at)
            }
            Node::Outer(names) => {
                self.scopes[self.frame.scope].outer.extend(names.iter().cloned());
                ProgramValue::default()
            }
            Node::Function(function) => self.declare(function),
            Node::Class { name, bases, body } => self.class(name.as_ref(), bases, body),
            Node::Return(value) => {
                let value = self.evaluate(value);
                self.returned.add(&value);
                ProgramValue::default()
            }
            Node::Module(name, at) => {
                self.arrive_at(*at);
                self.import(name)
            }
            Node::Include(module) => {
                let module = self.evaluate(module);
                self.include(&module);
                ProgramValue::default()
            }
        }
    }

    fn with_data(&mut self, nodes: &[Node]) -> Vec<(ProgramValue, Data)> {
        let pair = |node| {
            let value = self.evaluate(node);
            let data = self.scopes.whole(&value);
            (value, data)
        };
        nodes.iter().map(pair).collect()
    }

    fn list(&mut self, nodes: &[Node]) -> ProgramValue {
        // Some grammars wrap each operand of an assignment in a list.
        if let [only] = nodes
            && self.definition.has(Habit::GivesSeveral)
        {
            return self.evaluate(only);
        }
        let (items, data): (Vec<_>, Vec<_>) = self.with_data(nodes).into_iter().unzip();
        let mut all = Data::default();
        data.iter().for_each(|one| all.add(one));
        ProgramValue::of_list(items, all)
    }

    fn record(&mut self, nodes: &[Node]) -> ProgramValue {
        let scope = self.scopes.open(None);
        let mut record = ProgramValue::of_scope(scope);
        for node in nodes {
            match node {
                Node::Keyed(name, value) => {
                    let value = self.evaluate(value);
                    self.scopes.add_to(scope, name, &value);
                }
                Node::Function(_) => {
                    let around_methods = Some(self.scope_of_methods(&record));
                    self.within(Frame { scope, around_methods, ..self.frame }, |own| {
                        own.evaluate(node)
                    });
                }
                // `{ ...other }` has the fields of the other too.
                _ => {
                    let ProgramValue { data, fields, .. } = self.evaluate(node);
                    record.add(&ProgramValue { data, fields, ..ProgramValue::default() });
                }
            }
        }
        record
    }

    fn block(&mut self, parts: &[Node]) -> ProgramValue {
        // A function can be called above the place where it is declared.
        for part in parts {
            if let Node::Function(function) = part {
                self.declare(function);
            }
        }
        parts.iter().fold(ProgramValue::default(), |_, part| self.evaluate(part))
    }

    fn branch(&mut self, body: &Node) -> ProgramValue {
        let earlier = self.replaced.len();
        self.replaced.push((self.frame.scope, Name::default(), ProgramValue::default()));
        let value = self.evaluate(body);
        let replaced: Vec<_> = self.replaced.drain(earlier..).skip(1).collect();
        for (scope, name, old) in replaced {
            self.scopes.add_to(scope, &name, &old);
        }
        value
    }

    fn declare(&mut self, function: &Rc<super::syntax::Function>) -> ProgramValue {
        let scope = self.frame.around_methods.unwrap_or(self.frame.scope);
        let closure = Closure { function: Rc::clone(function), scope, is_own: self.frame.is_own };
        self.calls.note_declared(&closure);
        let value = ProgramValue { functions: vec![closure], ..ProgramValue::default() };
        if let Some(name) = &function.name {
            self.scopes.add_to(self.frame.scope, name, &value);
        }
        value
    }

    /// One scope stands for a class and for all of its instances.
    fn class(&mut self, name: Option<&Name>, bases: &Node, body: &Node) -> ProgramValue {
        let scope = self.scopes.open(Some(self.frame.scope));
        let (mut class, bases) = (ProgramValue::of_scope(scope), self.evaluate(bases));
        for base in bases.items.iter().flat_map(|items| items.iter()).chain([&bases]) {
            class.add(&ProgramValue { fields: base.fields.clone(), ..ProgramValue::default() });
        }
        let around_methods = self.scope_of_methods(&class);
        if self.definition.has(Habit::CallsBareNames) {
            self.scopes[around_methods].parent = Some(scope);
        }
        class.is_class = true;
        if let Some(name) = name {
            self.scopes.add_to(self.frame.scope, name, &class);
        }
        let frame = Frame { scope, around_methods: Some(around_methods), ..self.frame };
        self.within(frame, |own| own.evaluate(body));
        class
    }

    fn scope_of_methods(&mut self, object: &ProgramValue) -> ScopeId {
        let scope = self.scopes.open(Some(self.frame.scope));
        self.scopes[scope].values.extend(OWN_OBJECTS.map(|name| (name.into(), object.clone())));
        scope
    }

    pub(super) fn variable(&self, name: &str) -> Option<ProgramValue> {
        self.scopes[self.scopes.holder(self.frame.scope, name)?].values.get(name).cloned()
    }

    fn named(&mut self, name: &Name) -> ProgramValue {
        match self.variable(name) {
            Some(value)
                if self.definition.has(Habit::CallsBareNames) && !value.functions.is_empty() =>
            {
                self.call_functions(&value, &[])
            }
            Some(value) => value,
            None => self.of_library(Rc::clone(name)),
        }
    }

    pub(super) fn of_library(&self, name: Name) -> ProgramValue {
        let data = match self.definition.role(&name) {
            Some(Role::Environment) => Data::holding(Holds::ALL_SECRETS | Holds::VARIABLES),
            Some(Role::Home) => Data::holding(Holds::HOME),
            Some(Role::Stdin) => Data::holding(self.reading.memory.stdin | Holds::LOCAL),
            Some(Role::Interpreter) => return ProgramValue::of_text(&"python".into()),
            _ if &*name == "$profile" => Data::of_text("~/Microsoft.PowerShell_profile.ps1"),
            _ => Data::default(),
        };
        ProgramValue {
            library: Some(name).filter(|name| name.len() <= MAX_LIBRARY_BYTES),
            ..data.into()
        }
    }

    pub(super) fn member(&mut self, object: &ProgramValue, key: &ProgramValue) -> ProgramValue {
        let Some(name) = key.text() else {
            // Any member may be meant.
            let mut data = self.scopes.whole(object);
            if data.holds.contains(Holds::VARIABLES) {
                data = self.environment_variable(&key.data);
            }
            return data.into();
        };
        if let Some(field) = self.scopes.field(object, name) {
            return field;
        } else if object.is_class && name == "new" {
            return object.clone();
        } else if let Some(package) = &object.package {
            return self
                .import(&format!("{}.{name}", package.strip_suffix('.').unwrap_or(package)));
        } else if let Some(item) =
            name.parse().ok().and_then(|at: usize| object.items.as_ref()?.get(at))
        {
            return item.clone();
        }
        let mut member = match &object.library {
            Some(library) => self.of_library(format!("{library}.{name}").into()),
            None => ProgramValue::default(),
        };
        member.data.add(&self.part_of(&object.data, name));
        member
    }

    pub(super) fn part_of(&mut self, data: &Data, name: &str) -> Data {
        if data.holds.contains(Holds::VARIABLES) {
            self.environment_variable(&Data::of_text(name))
        } else if WHOLE_MEMBERS.contains(&name) {
            data.clone()
        } else {
            data.clone().picked_by(name)
        }
    }

    /// `names` holds the names that may be meant.
    pub(super) fn environment_variable(&mut self, names: &Data) -> Data {
        // A name that comes from the list of all variables stands for all of them.
        let mut data = Data::holding(names.holds & Holds::ALL_SECRETS);
        for name in names.texts.iter().filter(|name| !name.contains(char::is_lowercase)) {
            data.add(&Data::of_variable(name));
            let is_given =
                name.starts_with("CLAUDE_") || matches!(&**name, "HOME" | "PATH" | "TMPDIR");
            if !is_given && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') {
                let line = self.line();
                self.reading.facts.need(CodeNeed::Env(name.to_string()), &line);
            }
        }
        data
    }

    fn assignment(
        &mut self,
        target: &Node,
        value: &Node,
        binding: Binding,
        at: usize,
    ) -> ProgramValue {
        let mut value = self.evaluate(value);
        self.arrive_at(at);
        match binding {
            Binding::Element => {
                let element = self.element_of(&value);
                self.assign(target, &element, Binding::Local);
            }
            Binding::Appended => {
                let old = self.evaluate(target);
                let data = self.scopes.whole(&value);
                self.add_to_stream(&old.data, &data);
                value = ProgramValue::joined(vec![
                    (old.clone(), self.scopes.whole(&old)),
                    (value, data),
                ]);
                self.assign(target, &value, Binding::Nearest);
            }
            _ => self.assign(target, &value, binding),
        }
        value
    }

    pub(super) fn element_of(&self, collection: &ProgramValue) -> ProgramValue {
        let mut element = ProgramValue::from(self.scopes.whole(collection));
        element.data.holds -= Holds::VARIABLES | Holds::OWN_COMMAND;
        for item in collection.items.iter().flat_map(|items| items.iter()) {
            element.add(&ProgramValue {
                functions: item.functions.clone(),
                fields: item.fields.clone(),
                ..ProgramValue::default()
            });
        }
        element
    }

    pub(super) fn assign(&mut self, target: &Node, value: &ProgramValue, binding: Binding) {
        match target {
            Node::Name(name) => self.set(name, value, binding),
            Node::List(targets) | Node::Mixed(targets) => {
                for (index, target) in targets.iter().enumerate() {
                    let item = value.items.as_ref().and_then(|items| items.get(index));
                    let item = match item.filter(|_| targets.len() > 1) {
                        Some(item) => item,
                        // The second result is an error, unless it is the element of a loop.
                        None if index > 0
                            && matches!(target, Node::Name(name) if name.starts_with("err")) =>
                        {
                            continue;
                        }
                        None => value,
                    };
                    self.assign(target, &item.clone(), binding);
                }
            }
            Node::Record(targets) => {
                for target in targets {
                    let part = match target {
                        Node::Keyed(name, _) => self.member(value, &ProgramValue::of_text(name)),
                        _ => value.clone(),
                    };
                    self.assign(target, &part, binding);
                }
            }
            Node::Keyed(_, target) | Node::Call { callee: target, .. } => {
                self.assign(target, value, binding)
            }
            Node::Member { object, key, .. } => self.set_member(object, key, value),
            _ => {}
        }
    }

    fn set(&mut self, name: &Name, value: &ProgramValue, binding: Binding) {
        let own = self.frame.scope;
        let scope = match binding {
            Binding::Local if !self.scopes[own].outer.contains(name) => own,
            _ => self.scopes.holder(own, name).unwrap_or(own),
        };
        if scope == own {
            let old = self.scopes[own].values.remove(name);
            if let Some(old) = old.filter(|_| !self.replaced.is_empty()) {
                self.replaced.push((own, Rc::clone(name), old));
            }
        }
        if self.scopes.add_to(scope, name, value) && scope != own {
            self.calls.note_shared_change();
        }
    }

    fn set_member(&mut self, object_node: &Node, key: &Node, value: &ProgramValue) {
        let (object, key) = (self.evaluate(object_node), self.evaluate(key));
        let mut data = self.scopes.whole(value);
        if object.data.holds.contains(Holds::SHELL_PROCESS) && data.holds.contains(Holds::SOCKET) {
            self.suspect(Some(Danger::RemoteShell.clearly()));
        }
        match (key.text(), object.fields.first()) {
            _ if object.data.holds.contains(Holds::VARIABLES) => {}
            (Some(name), Some(scope)) => {
                let has_grown = self.scopes.add_to(*scope, &name.into(), value);
                if has_grown {
                    self.calls.note_shared_change();
                }
            }
            (name, _) if !name.is_some_and(super::arguments::stays_on_machine) => {
                if name.is_some_and(super::arguments::logs_in) {
                    data.holds |= Holds::HEADER;
                }
                self.add_to_place(object_node, &data.without_texts().into());
            }
            _ => {}
        }
    }

    /// Adds to what a variable or a field has, without replacing it.
    pub(super) fn add_to_place(&mut self, place: &Node, value: &ProgramValue) {
        match place {
            Node::Name(name) => {
                if let Some(scope) = self.scopes.holder(self.frame.scope, name)
                    && self.scopes.add_to(scope, name, value)
                    && scope != self.frame.scope
                {
                    self.calls.note_shared_change();
                }
            }
            Node::Member { object, key, .. } => self.set_member(object, key, value),
            Node::Call { callee, arguments, .. } if arguments.is_empty() => {
                self.add_to_place(callee, value)
            }
            _ => {}
        }
    }
}
