//! Follows data through the variables, functions, callbacks and files of one Python or JavaScript file.
//!
//! A variable holds all that was ever assigned to it, and a parameter all that was ever passed.

use std::collections::HashMap;

use super::data::{Data, Holds, Memory};
use super::program_calls::{Call, Calls, Findings};
use super::program_roles::{self as roles, Role};
use super::sensitive::is_project_secret;
use super::shell_roles::is_interpreter;
use super::tokens::{Syntax, Token};

/// Data may reach a function that stands above the call.
const PASSES: usize = 3;
const MAX_DEPTH: usize = 200;
const MAX_NAMES: usize = 16;
const RETURNED: &str = "return";
const KEYWORDS: &[&str] = &[
    "and", "async", "await", "catch", "const", "elif", "else", "if", "let", "my", "new", "not",
    "or", "switch", "var", "while", "with",
];
/// What is passed under these names logs in, or goes to a child, and is not sent as data.
const KEPT_KEYS: &[&str] =
    &["ca", "cert", "cwd", "env", "key_filename", "pkey", "privateKey", "verify"];
const HEADER_KEYS: &[&str] = &["auth", "headers"];

#[derive(Default)]
struct Expression<'a> {
    data: Data,
    /// What the present chain of dots and calls gives so far.
    chain: Data,
    /// The variables that it names.
    names: Vec<&'a str>,
    /// The variables that get its value.
    targets: Vec<&'a str>,
    key: &'a str,
    /// Whether its first item is written out, once it has one.
    starts_with_literal: Option<bool>,
    /// Its own literals, without those that come through variables.
    literals: Vec<&'a str>,
}

/// A pair of brackets, or the file.
#[derive(Default)]
struct Frame<'a> {
    bracket: u8,
    is_block: bool,
    callee: &'a str,
    at: usize,
    receiver: Data,
    arguments: Vec<Expression<'a>>,
    present: Expression<'a>,
    /// The function to go back to.
    outer: &'a str,
}

struct Flow<'a, 'b> {
    syntax: Syntax,
    calls: Calls<'b>,
    /// By function and name.
    variables: HashMap<(&'a str, &'a str), Data>,
    parameters: HashMap<&'a str, Vec<&'a str>>,
    frame: Frame<'a>,
    above: Vec<Frame<'a>>,
    function: &'a str,
    /// In Python, each open `def` with its indentation.
    definitions: Vec<(usize, &'a str)>,
    indentation: usize,
    /// The callee and the names of the last parentheses, which may turn out to be a function's head.
    head: (&'a str, Vec<&'a str>),
    has_source: bool,
}

pub(super) fn follow(
    tokens: &[(Token<'_>, usize)],
    syntax: Syntax,
    memory: &mut Memory,
) -> Findings {
    let mut flow = Flow {
        syntax,
        calls: Calls { memory, found: Findings::default() },
        variables: HashMap::new(),
        parameters: HashMap::new(),
        frame: Frame::default(),
        above: Vec::new(),
        function: "",
        definitions: Vec::new(),
        indentation: 0,
        head: ("", Vec::new()),
        has_source: false,
    };
    for _ in 0..PASSES {
        (flow.frame, flow.above, flow.function) =
            (Frame { is_block: true, ..Frame::default() }, Vec::new(), "");
        flow.calls.found = Findings::default();
        let token = |index: usize| tokens.get(index).map_or(Token::End(0), |(token, _)| *token);
        for (index, (present, at)) in tokens.iter().enumerate() {
            flow.step(
                [
                    token(index.wrapping_sub(2)),
                    token(index.wrapping_sub(1)),
                    *present,
                    token(index + 1),
                ],
                *at,
            );
        }
        if !flow.has_source {
            break;
        }
    }
    flow.calls.found
}

/// The variable of `a.b.c`, and whether more follows it.
fn root(name: &str) -> (&str, bool) {
    let own = name.strip_prefix("self.").or(name.strip_prefix("this.")).unwrap_or(name);
    own.split_once('.').map_or((own, false), |(root, _)| (root, true))
}

impl<'a> Flow<'a, '_> {
    fn step(&mut self, [earlier, previous, token, next]: [Token<'a>; 4], at: usize) {
        match token {
            Token::Name("return") => self.frame.present.targets.push(RETURNED),
            Token::Name("for" | "as" | "def" | "function") => self.end_chain(),
            Token::Name("in" | "of")
                if !self.frame.present.names.is_empty() && self.is_loop_head() =>
            {
                self.start_assignment()
            }
            Token::Name(name) if previous == Token::Name("as") => {
                self.assign(name, &self.frame.present.data.clone())
            }
            Token::Name(name) if KEYWORDS.contains(&name) || next == Token::Open(b'(') => {}
            Token::Name(name) => self.name(name, next, at),
            Token::Text(text) => self.text(text),
            Token::Open(bracket) => self.open(bracket, [earlier, previous], at),
            Token::Close => self.close(next),
            Token::Assign if self.syntax == Syntax::JavaScript => self.start_assignment(),
            Token::Assign | Token::Colon if !self.frame.is_block => {
                if let (Token::Name(key) | Token::Text(key), true) =
                    (previous, self.frame.bracket != b'[')
                {
                    self.frame.present = Expression { key, ..Expression::default() };
                }
            }
            Token::Assign => self.start_assignment(),
            Token::Arrow => {
                let names = if let Token::Name(name) = previous {
                    vec![name]
                } else {
                    std::mem::take(&mut self.head.1)
                };
                self.head = ("", names);
                self.define(next);
            }
            Token::Comma if !self.frame.is_block => self.end_expression(),
            Token::End(indentation) if self.frame.is_block => {
                self.end_expression();
                self.dedent(indentation);
            }
            Token::Comma | Token::Colon | Token::End(_) | Token::Number | Token::Operator => {
                self.end_chain()
            }
        }
        if token == Token::Name("for") {
            (self.frame.present.key, self.frame.present.names) = ("for", Vec::new());
        }
    }

    fn is_loop_head(&self) -> bool {
        self.frame.present.key == "for"
            || self.above.last().is_some_and(|frame| frame.present.key == "for")
    }

    fn lookup(&self, name: &'a str) -> Data {
        let (variable, has_more) = root(name);
        let found = self
            .variables
            .get(&(self.function, variable))
            .or_else(|| self.variables.get(&("", variable)));
        match found {
            Some(data) if has_more && !name.ends_with(".stdout") => data.clone().picked_from(),
            Some(data) => data.clone(),
            None if roles::is_stdin(name) => Data::holding(self.calls.memory.stdin),
            None => roles::built_in(name).unwrap_or_default(),
        }
    }

    fn assign(&mut self, name: &'a str, data: &Data) {
        let (variable, _) = root(name);
        let is_outer = self.syntax == Syntax::JavaScript
            && self
                .variables
                .get(&("", variable))
                .is_some_and(|outer| !outer.is_telling() && outer.texts.is_empty());
        let function = if name.starts_with("self.") || name.starts_with("this.") || is_outer {
            ""
        } else {
            self.function
        };
        if roles::built_in(name).is_none() {
            self.variables.entry((function, variable)).or_default().add(data);
        }
    }

    fn name(&mut self, name: &'a str, next: Token<'a>, at: usize) {
        if name.starts_with('.') {
            self.frame.present.chain = std::mem::take(&mut self.frame.present.chain).picked_from();
            return;
        }
        self.end_chain();
        // `.then(eval)`
        if name == "eval" && next == Token::Close {
            self.calls.run(&self.frame.receiver, at);
        }
        let data = self.lookup(name);
        let present = &mut self.frame.present;
        present.starts_with_literal.get_or_insert(
            data.holds.contains(Holds::OWN_COMMAND) || name.ends_with(".executable"),
        );
        present.names.extend((present.names.len() < MAX_NAMES).then_some(name));
        present.key =
            if present.key.is_empty() && HEADER_KEYS.contains(&name) { name } else { present.key };
        present.chain = data;
    }

    fn text(&mut self, text: &'a str) {
        self.end_chain();
        let present = &mut self.frame.present;
        present.chain = Data::of_text(text);
        if !text.is_empty() {
            present.starts_with_literal.get_or_insert(true);
            present.literals.extend((present.literals.len() < MAX_NAMES).then_some(text));
        }
        self.has_source |=
            text.starts_with(['~', '.']) && (text.starts_with('~') || is_project_secret(text));
    }

    fn end_chain(&mut self) {
        let present = &mut self.frame.present;
        let chain = std::mem::take(&mut present.chain);
        self.has_source |= chain.is_telling() || chain.holds.contains(Holds::HOME);
        present.data.add(&chain);
    }

    fn start_assignment(&mut self) {
        self.end_chain();
        let Expression { names, mut targets, key, data, .. } =
            std::mem::take(&mut self.frame.present);
        targets.extend(names);
        // In `[f(x) for x in y]`, what stands before the loop is still the value.
        self.frame.present = Expression {
            targets,
            data: if key == "for" { data } else { Data::default() },
            ..Expression::default()
        };
    }

    fn end_expression(&mut self) {
        self.end_chain();
        let mut done = std::mem::take(&mut self.frame.present);
        let mut words = done.data.texts.iter().flat_map(|text| text.split_whitespace());
        let is_own = done.starts_with_literal == Some(true)
            && words.any(|word| {
                !is_interpreter(word)
                    && !word.starts_with('-')
                    && self.calls.memory.file(word).is_none()
            });
        done.data.holds.set(Holds::OWN_COMMAND, is_own);
        if KEPT_KEYS.contains(&done.key) {
            done.data = Data::default();
        } else if HEADER_KEYS.contains(&done.key) {
            done.data.holds |= Holds::HEADER;
        }
        for target in std::mem::take(&mut done.targets) {
            self.assign(target, &done.data);
        }
        if self.frame.is_block {
            return;
        }
        let is_full = self.frame.arguments.len() >= MAX_NAMES;
        match self.frame.arguments.last_mut() {
            Some(last) if is_full => last.data.add(&done.data),
            _ => self.frame.arguments.push(done),
        }
    }

    fn dedent(&mut self, indentation: usize) {
        if self.syntax == Syntax::Python && indentation != usize::MAX {
            self.indentation = indentation;
            self.definitions.retain(|(own, _)| *own < indentation);
            self.function = self.definitions.first().map_or("", |(_, name)| name);
        }
    }

    fn open(&mut self, bracket: u8, [earlier, previous]: [Token<'a>; 2], at: usize) {
        if self.above.len() >= MAX_DEPTH {
            self.calls.found.is_incomplete = true;
            self.above.drain(1..MAX_DEPTH / 2);
        }
        let outer = self.function;
        let is_block = bracket == b'{'
            && self.syntax == Syntax::JavaScript
            && match previous {
                Token::Name(word) => !matches!(word, "return" | "const" | "let" | "var" | "import"),
                other => matches!(other, Token::Close | Token::Arrow | Token::End(_)),
            };
        let (callee, receiver) = match previous {
            Token::Name(name)
                if bracket == b'(' && matches!(earlier, Token::Name("def" | "function")) =>
            {
                self.head.0 = name;
                ("def", Data::default())
            }
            Token::Name(name)
                if bracket == b'('
                    && !KEYWORDS.contains(&name)
                    && !matches!(name, "for" | "in" | "return") =>
            {
                let chain = std::mem::take(&mut self.frame.present.chain);
                (name, if name.starts_with('.') { chain } else { self.receiver_of(name, &chain) })
            }
            Token::Name("in" | "of" | "return") => ("", Data::default()),
            Token::Name(_) | Token::Close if bracket == b'[' => {
                ("[", std::mem::take(&mut self.frame.present.chain))
            }
            _ => ("", Data::default()),
        };
        self.end_chain();
        if is_block && previous != Token::Arrow && !self.head.0.is_empty() {
            self.define(Token::Open(b'{'));
        }
        if is_block
            && let Some(name) = Some(std::mem::take(&mut self.head.0))
                .filter(|name| !name.is_empty() && outer.is_empty())
        {
            self.function = name;
        }
        let frame = Frame { bracket, is_block, callee, at, receiver, outer, ..Frame::default() };
        self.above.push(std::mem::replace(&mut self.frame, frame));
    }

    fn receiver_of(&mut self, callee: &'a str, unrelated: &Data) -> Data {
        self.frame.present.data.add(unrelated);
        let owner = || callee.rsplit_once('.').map(|(owner, _)| self.lookup(owner));
        roles::built_in(callee).or_else(owner).unwrap_or_default()
    }

    /// The last parentheses were the head of a function, and `next` starts its body.
    fn define(&mut self, next: Token<'a>) {
        let (name, mut parameters) = std::mem::take(&mut self.head);
        parameters.retain(|name| !matches!(*name, "self" | "cls"));
        let present = &mut self.frame.present;
        (present.data, present.chain) = Default::default();
        let own_name = Some(name).filter(|name| !matches!(*name, "" | "function"));
        if let Some(name) = own_name.or_else(|| present.targets.pop()) {
            self.parameters.insert(name, parameters);
            self.head.0 = if next == Token::Open(b'{') { name } else { "" };
        } else {
            // A callback gets what the call around it would give.
            let given = self.calls.result(&call_of(&self.frame));
            parameters.into_iter().for_each(|name| self.assign(name, &given));
        }
    }

    fn close(&mut self, next: Token<'a>) {
        let Some(parent) = self.above.pop() else { return };
        self.end_expression();
        let frame = std::mem::replace(&mut self.frame, parent);
        if frame.is_block {
            self.function = frame.outer;
            return self.head.0 = "";
        }
        let names = frame.arguments.iter().filter_map(|one| {
            one.names.first().copied().or(Some(one.key).filter(|key| !key.is_empty()))
        });
        let is_head =
            frame.bracket == b'(' && next == Token::Open(b'{') && !frame.callee.contains('.');
        self.head = (
            if frame.callee == "def" {
                self.head.0
            } else if is_head {
                frame.callee
            } else {
                ""
            },
            names.collect(),
        );
        if frame.callee == "def" && self.syntax == Syntax::Python {
            self.definitions.push((self.indentation, self.head.0));
            return self.define(next);
        } else if frame.callee == "def" || is_head {
            return;
        }
        let result = self.result(&frame);
        let present = &mut self.frame.present;
        present.chain = result;
        let first = frame.arguments.first().filter(|_| frame.callee.is_empty());
        present
            .starts_with_literal
            .get_or_insert(first.is_some_and(|first| first.starts_with_literal == Some(true)));
        if frame.callee.is_empty() {
            let room = MAX_NAMES.saturating_sub(present.names.len().max(present.literals.len()));
            present.names.extend(self.head.1.iter().take(room));
            present
                .literals
                .extend(frame.arguments.iter().flat_map(|one| &one.literals).take(room));
        }
    }

    fn result(&mut self, frame: &Frame<'a>) -> Data {
        let call = call_of(frame);
        let own = frame
            .callee
            .strip_prefix("self.")
            .or(frame.callee.strip_prefix("this."))
            .unwrap_or(frame.callee);
        if let Some(parameters) = self.parameters.get(own) {
            for (position, argument) in frame.arguments.iter().enumerate() {
                let named = parameters
                    .iter()
                    .find(|name| **name == argument.key)
                    .or(parameters.get(position));
                named.into_iter().for_each(|name| {
                    self.variables.entry((own, name)).or_default().add(&argument.data)
                });
            }
            return self.variables.get(&(own, RETURNED)).cloned().unwrap_or_default();
        }
        self.calls.judge(&call);
        let result = self.calls.result(&call);
        if call.role == Role::Collects && !frame.callee.starts_with('.') {
            self.assign(frame.callee.rsplit_once('.').map_or("", |(owner, _)| owner), &result);
        }
        result
    }
}

fn call_of<'a>(frame: &'a Frame<'a>) -> Call<'a> {
    let mut all = Data::default();
    frame.arguments.iter().for_each(|argument| all.add(&argument.data));
    let role = match frame.callee {
        "" => Role::Other,
        "[" => Role::Picks,
        callee => roles::role(callee, &frame.receiver, &all),
    };
    let positional = frame.arguments.iter().filter(|argument| argument.key.is_empty()).take(2);
    Call {
        role,
        callee: frame.callee,
        at: frame.at,
        receiver: &frame.receiver,
        arguments: positional.clone().map(|argument| &argument.data).collect(),
        literals: positional.map(|argument| argument.literals.as_slice()).collect(),
        all,
    }
}
