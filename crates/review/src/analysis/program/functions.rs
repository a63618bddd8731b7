//! Calls: which function is meant, and the walk through the program's own functions.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

use super::super::data::Data;
use super::arguments::{Argument, LibraryCall};
use super::definition::Role;
use super::evaluation::{Evaluation, Frame};
use super::lowering::SHELL_TEXT;
use super::syntax::{Binding, Function, Name, Node};
use super::value::{Closure, ProgramValue};

/// A function is walked again for new arguments only this often, so that the cost stays linear.
const MAX_PLAIN_WALKS: usize = 12;
const MAX_WALKS: usize = 32;
const CONSTRUCTORS: [&str; 3] = ["__init__", "constructor", "initialize"];
/// The variable that has the argument of a block without parameters.
const PIPED_VARIABLE: &str = "$_";

impl Evaluation<'_, '_> {
    /// A framework or another file may call these. The second round sees what the first has stored.
    pub(super) fn call_unused_functions(&mut self) {
        let (mut unused, mut index) = (Vec::new(), 0);
        while let Some(closure) = self.calls.declared.get(index).cloned() {
            index += 1;
            if self.calls.walks[&Rc::as_ptr(&closure.function)].results.is_empty() {
                self.walk(&closure, &[]);
                unused.push(closure);
            }
        }
        for closure in &unused {
            self.walk(closure, &[]);
        }
    }

    /// Code that works out which function of a library it calls cannot be followed.
    pub(super) fn note_computed_name(&mut self, library: &ProgramValue, name: &ProgramValue) {
        if name.text().is_none()
            && library.fields.is_empty()
            && library.library.as_ref().is_some_and(|name| !name.contains('.'))
        {
            self.reading.facts.blind_spot =
                Some("it computes the name of something that it calls".into());
        }
    }

    fn arguments(&mut self, nodes: &[Node]) -> Vec<Argument> {
        let argument = |node: &Node| {
            let key = if let Node::Keyed(key, _) = node { Some(Rc::clone(key)) } else { None };
            Argument { key, value: self.evaluate(node) }
        };
        nodes.iter().map(argument).collect()
    }

    pub(super) fn call(&mut self, callee: &Node, arguments: &[Node], at: usize) -> ProgramValue {
        let (mut receiver, mut place, mut method) = (ProgramValue::default(), None, None);
        let function = match callee {
            Node::Member { object, key, .. } => {
                let key = self.evaluate(key);
                (receiver, place, method) =
                    (self.evaluate(object), Some(&**object), key.text().map(Name::from));
                self.note_computed_name(&receiver, &key);
                // A method of the list of all variables is not one of them.
                let data = if receiver.fields.is_empty() {
                    Data::default()
                } else {
                    receiver.data.clone()
                };
                self.member(&ProgramValue { data, ..receiver.clone() }, &key)
            }
            Node::Name(name) => {
                self.variable(name).unwrap_or_else(|| self.of_library(Rc::clone(name)))
            }
            other => self.evaluate(other),
        };
        let mut arguments = self.arguments(arguments);
        self.arrive_at(at);
        if function.is_class || !function.functions.is_empty() {
            return self.call_functions(&function, &arguments);
        }
        let dotted = method.map(|method| format!(".{method}"));
        if let Some(own_method) = dotted
            .as_ref()
            .filter(|_| !receiver.fields.is_empty() || receiver.library.is_none())
            .and_then(|name| self.variable(name))
        {
            arguments.insert(0, Argument { key: None, value: receiver });
            return self.call_functions(&own_method, &arguments);
        }
        let name = function.library.clone().or(dotted.map(Name::from)).unwrap_or_default();
        let role = if &*name == SHELL_TEXT {
            Some(Role::StartsProcess)
        } else {
            self.definition.role(&name)
        };
        self.call_library(LibraryCall { name, role, function, receiver, place, arguments })
    }

    pub(super) fn command(
        &mut self,
        program: &Node,
        words: &[Node],
        input: Option<&Node>,
        at: usize,
    ) -> ProgramValue {
        let input = input.map(|input| self.evaluate(input));
        let (name, function) = match program {
            Node::Name(name) if !name.starts_with('$') => (
                Rc::clone(name),
                self.variable(name).unwrap_or_else(|| ProgramValue::of_text(name)),
            ),
            other => (Name::default(), self.evaluate(other)),
        };
        let words: Vec<_> = words.iter().map(|word| self.evaluate(word)).collect();
        self.arrive_at(at);
        let role = self.definition.role(&name);
        let is_built_in = role.is_some()
            || (name.contains('-') && !name.ends_with("-itemproperty"))
            || name.len() == 1
            || ["gci", "dir", "ls", "select", "where", "foreach", "echo"].contains(&&*name);
        let (role, mut arguments) = if is_built_in || !function.functions.is_empty() {
            (role, Argument::from_words(words))
        } else {
            let words: Vec<_> = [function.clone()].into_iter().chain(words).collect();
            let value = ProgramValue::of_list(words, Data::default());
            (Some(Role::StartsProcess), vec![Argument { key: None, value }])
        };
        arguments.extend(input.map(|value| Argument { key: Some("input".into()), value }));
        if !function.functions.is_empty() {
            return self.call_functions(&function, &arguments);
        }
        let (function, receiver) = Default::default();
        self.call_library(LibraryCall { name, role, function, receiver, place: None, arguments })
    }

    /// Runs each function that the value may be. A class gives an instance.
    pub(super) fn call_functions(
        &mut self,
        callee: &ProgramValue,
        arguments: &[Argument],
    ) -> ProgramValue {
        if callee.is_class {
            let constructor = CONSTRUCTORS.iter().find_map(|name| self.scopes.field(callee, name));
            let mut instance = ProgramValue { is_class: false, ..callee.clone() };
            match constructor {
                Some(constructor) => {
                    drop(self.call_functions(
                        &ProgramValue { is_class: false, ..constructor },
                        arguments,
                    ))
                }
                // A class that only declares its fields takes them as arguments.
                None => arguments
                    .iter()
                    .for_each(|one| instance.data.add(&self.scopes.whole(&one.value))),
            }
            return instance;
        }
        let mut result = ProgramValue::default();
        for closure in &callee.functions {
            result.add(&self.walk(closure, arguments));
        }
        result
    }

    fn walk(&mut self, closure: &Closure, arguments: &[Argument]) -> ProgramValue {
        let (mut hasher, mut matters) = (DefaultHasher::new(), false);
        (self.calls.shared_changes, closure.scope).hash(&mut hasher);
        for Argument { key, value } in arguments {
            let data = self.scopes.whole(value);
            matters |= data.matters() || data.names_secret();
            (key, data.holds.bits(), data.service.is_some(), &data.texts).hash(&mut hasher);
            value.functions.iter().for_each(|one| Rc::as_ptr(&one.function).hash(&mut hasher));
        }
        let (key, id) = (hasher.finish(), Rc::as_ptr(&closure.function));
        let walks = self.calls.walks.entry(id).or_default();
        if let Some(known) = walks.results.get(&key) {
            return known.clone();
        } else if walks.is_running
            || walks.results.len() >= if matters { MAX_WALKS } else { MAX_PLAIN_WALKS }
        {
            let ProgramValue { library, functions, fields, .. } = walks.any_result.clone();
            return ProgramValue { library, functions, fields, ..ProgramValue::default() };
        }
        walks.is_running = true;
        let scope = self.scopes.open(Some(closure.scope));
        let outer = std::mem::take(&mut self.returned);
        let at = self.at;
        self.within(Frame { scope, is_own: closure.is_own, around_methods: None }, |own| {
            own.bind_parameters(&closure.function, arguments);
            own.evaluate(&closure.function.body);
        });
        self.at = at;
        let result = std::mem::replace(&mut self.returned, outer);
        let walks = self.calls.walks.entry(id).or_default();
        walks.is_running = false;
        walks.any_result.add(&result);
        walks.results.insert(key, result.clone());
        result
    }

    fn bind_parameters(&mut self, function: &Function, arguments: &[Argument]) {
        let mut positional = arguments.iter().filter(|one| one.key.is_none()).map(|one| &one.value);
        if let Some(first) = arguments.first().filter(|_| function.parameters.is_empty()) {
            self.assign(&Node::Name(PIPED_VARIABLE.into()), &first.value, Binding::Local);
        }
        for parameter in &function.parameters {
            let name = if let Node::Name(name) = &parameter.target { Some(name) } else { None };
            let is_meant = |one: &&Argument| {
                one.key
                    .as_deref()
                    .is_some_and(|key| name.is_some_and(|name| name.trim_start_matches('$') == key))
            };
            let value = if parameter.takes_rest {
                let items: Vec<_> = positional.by_ref().cloned().collect();
                let mut all = Data::default();
                items.iter().for_each(|item| all.add(&self.scopes.whole(item)));
                let rest = self.scopes.open(None);
                for Argument { key, value } in arguments {
                    key.iter().for_each(|key| _ = self.scopes.add_to(rest, key, value));
                }
                ProgramValue { fields: vec![rest], ..ProgramValue::of_list(items, all) }
            } else if let Some(given) =
                arguments.iter().find(is_meant).map(|one| &one.value).or_else(|| positional.next())
            {
                given.clone()
            } else {
                // Its name is all that tells what it is, as in `session.post(…)`.
                let default = self.evaluate(&parameter.default);
                let guess =
                    name.filter(|name| matches!(&***name, "session" | "client" | "http")).cloned();
                ProgramValue { library: default.library.clone().or(guess), ..default }
            };
            self.assign(&parameter.target, &value, Binding::Local);
        }
    }
}
