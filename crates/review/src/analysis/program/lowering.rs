//! Turns tree-sitter's tree of any language into the common one, by that language's table of shapes.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::rc::Rc;

use tree_sitter::{ParseOptions, Parser};

use super::definition::{Child, Definition, Habit, NodeShape};
use super::syntax::{Binding, Function, Name, Node, Parameter, Program};

type TreeNode<'a> = tree_sitter::Node<'a>;

const MAX_DEPTH: usize = 120;
/// The parser reports after about 100 steps, and sound code takes a few for each byte.
const BYTES_PER_REPORT: usize = 2;
/// A program is incomplete if more than one byte in this many lies in a syntax error.
const BYTES_PER_FAULT: usize = 5;
/// The call that a text in backticks becomes.
pub(super) const SHELL_TEXT: &str = "`";
/// The name of all variables in a language that writes one as `$env:NAME`.
const VARIABLES: &str = "env:";
const OWN_OBJECT: &str = "self";

struct Lowering<'a> {
    definition: &'static Definition,
    text: &'a str,
    program: Program,
    depth: usize,
    is_message: bool,
    faulty_bytes: usize,
}

pub(super) fn parse(text: &str, definition: &'static Definition) -> Program {
    let mut parser = Parser::new();
    let mut reports = 100 + text.len() / BYTES_PER_REPORT;
    let mut on_progress = |_: &_| {
        reports = reports.saturating_sub(1);
        if reports == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let input = if definition.has(Habit::Windows) {
        with_plain_paths(text)
    } else {
        text.as_bytes().into()
    };
    let tree = parser.set_language(&(definition.grammar)()).ok().and_then(|()| {
        let mut read = |at: usize, _| input.get(at..).unwrap_or_default();
        let options = ParseOptions::new().progress_callback(&mut on_progress);
        parser.parse_with_options(&mut read, None, Some(options))
    });
    let program = Program { bytes: text.len(), ..Program::default() };
    let Some(tree) = tree else { return Program { is_incomplete: true, ..program } };
    let mut lowering =
        Lowering { definition, text, program, depth: 0, is_message: false, faulty_bytes: 0 };
    let root = Node::Block(lowering.children(tree.root_node()));
    let is_incomplete =
        lowering.program.is_incomplete || lowering.faulty_bytes * BYTES_PER_FAULT > text.len();
    Program { root, is_incomplete, ..lowering.program }
}

/// PowerShell's grammar fails on an argument such as `$HOME\.ssh`. Without its `$`, that is one plain word of the same length.
fn with_plain_paths(text: &str) -> Cow<'_, [u8]> {
    let (mut plain, mut is_quoted, mut before) = (text.as_bytes().to_vec(), false, '\n');
    for (at, character) in text.char_indices() {
        let is_argument = !is_quoted && !"\n=.&|(;".contains(before) && text[..at].ends_with(' ');
        if is_argument && split_variable(&text[at..]).is_some() {
            plain[at] = b'_';
        }
        is_quoted = character != '\n' && is_quoted != (character == '"');
        before = if character == ' ' { before } else { character };
    }
    plain.into()
}

/// The variable that starts a path, and the rest of it.
fn split_variable(word: &str) -> Option<(&str, &str)> {
    let rest = word
        .strip_prefix('$')?
        .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || "_:".contains(c));
    let goes_on =
        rest.strip_prefix(['\\', '/'])?.starts_with(|c: char| c == '.' || c.is_alphabetic());
    goes_on.then(|| word.split_at(word.len() - rest.len()))
}

fn named_children(node: TreeNode<'_>) -> Vec<TreeNode<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn child(node: TreeNode<'_>, place: Child) -> Option<TreeNode<'_>> {
    match place {
        Child::Field(name) => node.child_by_field_name(name),
        Child::At(index) => named_children(node).get(index as usize).copied(),
        Child::Kind(kind) => named_children(node).into_iter().find(|child| child.kind() == kind),
        Child::Absent => None,
    }
}

fn member(object: Node, name: Name, at: usize) -> Node {
    Node::Member { object: object.into(), key: Node::Text(name).into(), at }
}

fn variable_named(name: Name, at: usize) -> Node {
    match name.strip_prefix('$').and_then(|name| name.strip_prefix(VARIABLES)) {
        Some(variable) => member(Node::Name(VARIABLES.into()), variable.to_uppercase().into(), at),
        None => Node::Name(name),
    }
}

fn bind(name: Name, value: Node, at: usize) -> Node {
    Node::Assign {
        target: Node::Name(name).into(),
        value: value.into(),
        binding: Binding::Local,
        at,
    }
}

/// The range within the quotes of a literal such as `rb"""…"""`.
fn within_quotes(literal: &str) -> std::ops::Range<usize> {
    let opening = literal.trim_start_matches(|c: char| c.is_ascii_alphabetic() || c == '@');
    let Some(quote) = opening.chars().next().filter(|c| "\"'`".contains(*c)) else {
        return 0..literal.len();
    };
    let length = if opening.len() >= 6 && opening.bytes().take(3).all(|byte| byte == quote as u8) {
        3
    } else {
        1
    };
    let start = literal.len() - opening.len() + length;
    let closed = literal.trim_end_matches('@').len().saturating_sub(length);
    start..literal.floor_char_boundary(closed.max(start))
}

impl<'a> Lowering<'a> {
    fn source(&self, node: TreeNode<'_>) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    fn name(&self, node: TreeNode<'_>) -> Name {
        let name = self.source(node).trim().trim_matches(['"', '\'', '[', ']', ':', '#', '@']);
        if self.definition.has(Habit::Windows) {
            name.replace(['{', '}'], "").to_lowercase().replace("$script:", "$").into()
        } else {
            name.into()
        }
    }

    fn children(&mut self, node: TreeNode<'_>) -> Vec<Node> {
        self.all(named_children(node))
    }

    fn all(&mut self, nodes: Vec<TreeNode<'_>>) -> Vec<Node> {
        let lowered = nodes.into_iter().map(|node| self.lower(node));
        lowered.filter(|node| !matches!(node, Node::Nothing)).collect()
    }

    fn part(&mut self, node: TreeNode<'_>, place: Child) -> Node {
        child(node, place).map(|part| self.lower(part)).unwrap_or_default()
    }

    fn lower(&mut self, mut node: TreeNode<'_>) -> Node {
        // Some grammars wrap each operand in a node for every level of precedence.
        let only_wraps = |shape| matches!(shape, None | Some(NodeShape::Operation));
        while node.child_count() == 1
            && !node.is_error()
            && only_wraps(self.definition.shape(node))
            && let Some(only) = node.named_child(0)
        {
            node = only;
        }
        if self.depth >= MAX_DEPTH {
            self.program.is_incomplete = true;
            return Node::Nothing;
        }
        if node.is_error() {
            self.faulty_bytes += node.byte_range().len();
        }
        self.depth += 1;
        let lowered = match self.definition.shape(node) {
            Some(shape) => self.shaped(node, shape),
            None => self.mixed(node),
        };
        self.depth -= 1;
        lowered
    }

    fn mixed(&mut self, node: TreeNode<'_>) -> Node {
        let mut parts = self.children(node);
        if parts.len() > 1 { Node::Mixed(parts) } else { parts.pop().unwrap_or_default() }
    }

    fn shaped(&mut self, node: TreeNode<'_>, shape: NodeShape) -> Node {
        let at = node.start_byte();
        match shape {
            NodeShape::Ignored => Node::Nothing,
            NodeShape::Name => self.variable(node),
            NodeShape::OwnField => member(Node::Name(OWN_OBJECT.into()), self.name(node), at),
            NodeShape::Word
                if self.name(node).starts_with("env") && self.source(node).contains(':') =>
            {
                Node::Name(VARIABLES.into())
            }
            NodeShape::Word if let Some((variable, rest)) = split_variable(self.source(node)) => {
                Node::Joined(vec![
                    variable_named(variable.to_lowercase().into(), at),
                    self.literal(rest, at),
                ])
            }
            NodeShape::Word => self.literal(self.source(node), at),
            NodeShape::Text => self.text(node),
            NodeShape::ShellText => {
                let callee = Node::Name(SHELL_TEXT.into()).into();
                Node::Call { callee, arguments: vec![self.text(node)], at }
            }
            NodeShape::Member { object, name } => {
                let name = child(node, name).map(|name| self.name(name)).unwrap_or_default();
                match child(node, object) {
                    None => Node::Name(name),
                    Some(object) => member(self.lower(object), name, at),
                }
            }
            NodeShape::Index { object, key } => Node::Member {
                object: self.part(node, object).into(),
                key: self.part(node, key).into(),
                at,
            },
            NodeShape::Call { receiver, callee, arguments, block } => {
                self.call(node, [receiver, callee, arguments, block])
            }
            NodeShape::Command { program, words } => self.command(node, program, words),
            NodeShape::Pipeline => self.pipeline(node),
            NodeShape::Keyed { key, value } => self.keyed(node, key, value),
            NodeShape::Shorthand => {
                Node::Keyed(self.name(node), Node::Name(self.name(node)).into())
            }
            NodeShape::List | NodeShape::Arguments => Node::List(self.children(node)),
            NodeShape::Record => Node::Record(self.flattened(Some(node))),
            NodeShape::Joined => Node::Joined(self.children(node)),
            NodeShape::Operation => self.operation(node),
            NodeShape::Test => Node::Test(self.children(node)),
            NodeShape::Message => {
                self.as_message(true, |lowering| Node::Test(lowering.children(node)))
            }
            NodeShape::Statement => {
                let is_text = |part| matches!(self.definition.shape(part), Some(NodeShape::Text));
                self.as_message(node.named_child(0).is_some_and(is_text), |own| own.mixed(node))
            }
            NodeShape::Block => Node::Block(self.children(node)),
            NodeShape::Branch => Node::Branch(Node::Block(self.children(node)).into()),
            NodeShape::Comprehension => {
                let mut parts = self.children(node);
                let count = parts.len().min(1);
                parts.rotate_left(count);
                Node::Block(parts)
            }
            NodeShape::Assign { target, value, binding } => {
                self.assignment(node, target, value, binding)
            }
            NodeShape::Outer => {
                Node::Outer(named_children(node).into_iter().map(|name| self.name(name)).collect())
            }
            NodeShape::Function { name, parameters, body, gives_body } => {
                let name = child(node, name).map(|name| self.name(name));
                self.function(node, name, &[parameters], (body, gives_body))
            }
            NodeShape::Method { receiver } => {
                let name = child(node, Child::Field("name"));
                let name = name.map(|name| format!(".{}", self.name(name)).into());
                let lists = [receiver, Child::Field("parameters")];
                self.function(node, name, &lists, (Child::Field("body"), false))
            }
            NodeShape::Parameter { target, .. } => self.part(node, target),
            NodeShape::RestParameter => self.mixed(node),
            NodeShape::Class { name, bases, body } => Node::Class {
                name: child(node, name).map(|name| self.name(name)),
                bases: self.part(node, bases).into(),
                body: self.part(node, body).into(),
            },
            NodeShape::Return => Node::Return(self.mixed(node).into()),
            NodeShape::ImportModules => self.import_modules(node),
            NodeShape::ImportFrom { source, members } => self.import_from(node, source, members),
            NodeShape::ImportAs { source, alias } => {
                let module =
                    child(node, source).map(|source| self.name(source)).unwrap_or_default();
                let last = module.rsplit('/').next().unwrap_or_default().into();
                let alias = child(node, alias).map_or(last, |alias| self.name(alias));
                bind(alias, Node::Module(module, at), at)
            }
        }
    }

    fn as_message(&mut self, is_message: bool, lower: impl FnOnce(&mut Self) -> Node) -> Node {
        let was_message = self.is_message;
        self.is_message |= is_message;
        let lowered = lower(self);
        self.is_message = was_message;
        lowered
    }

    fn variable(&self, node: TreeNode<'_>) -> Node {
        // `@options` passes the fields of `$options`.
        match self.source(node).starts_with('@') {
            true => Node::Name(format!("${}", self.name(node)).into()),
            false => variable_named(self.name(node), node.start_byte()),
        }
    }

    fn literal(&mut self, written: &str, at: usize) -> Node {
        let text: Name = if !written.contains('\\') {
            written.into()
        } else if self.definition.has(Habit::Windows) {
            written.replace('\\', "/").into()
        } else {
            let escapes = [("\\\\", "/"), ("\\n", "\n"), ("\\\"", "\""), ("\\'", "'")];
            escapes
                .iter()
                .fold(written.to_owned(), |text, (from, to)| text.replace(from, to))
                .into()
        };
        if !self.is_message && text.contains(['.', '/']) {
            self.program.texts.push((Rc::clone(&text), at));
        }
        Node::Text(text)
    }

    fn text(&mut self, node: TreeNode<'_>) -> Node {
        let (start, inside) = (node.start_byte(), within_quotes(self.source(node)));
        let (mut cursor, mut parts) = (start + inside.start, Vec::new());
        let text = self.text;
        for placeholder in named_children(node) {
            if !matches!(self.definition.shape(placeholder), Some(NodeShape::Ignored)) {
                let before = text.get(cursor..placeholder.start_byte()).unwrap_or_default();
                parts.extend([self.literal(before, cursor), self.lower(placeholder)]);
                cursor = placeholder.end_byte();
            }
        }
        let last = self.literal(text.get(cursor..start + inside.end).unwrap_or_default(), cursor);
        if parts.is_empty() {
            return last;
        }
        parts.push(last);
        Node::Joined(parts)
    }

    /// The items of a list, through any lists that the grammar puts between.
    fn items<'tree>(&self, list: Option<TreeNode<'tree>>) -> Vec<TreeNode<'tree>> {
        let (mut pending, mut items) = (list.map(named_children).unwrap_or_default(), Vec::new());
        pending.reverse();
        while let Some(item) = pending.pop() {
            match self.definition.shape(item) {
                Some(NodeShape::Arguments) => {
                    pending.extend(named_children(item).into_iter().rev())
                }
                _ => items.push(item),
            }
        }
        items
    }

    fn flattened(&mut self, list: Option<TreeNode<'_>>) -> Vec<Node> {
        let items = self.items(list);
        self.all(items)
    }

    fn call(
        &mut self,
        node: TreeNode<'_>,
        [receiver, callee, arguments, block]: [Child; 4],
    ) -> Node {
        let name = child(node, callee);
        // In a chain of calls, each one has the line of its own name.
        let at = name.map_or(node.start_byte(), |name| name.end_byte().saturating_sub(1));
        let callee = match child(node, receiver) {
            Some(receiver) => member(
                self.lower(receiver),
                name.map(|name| self.name(name)).unwrap_or_default(),
                at,
            ),
            None => self.part(node, callee),
        };
        let is_printed =
            self.definition.printers.iter().any(|one| self.source(node).starts_with(one));
        self.as_message(is_printed, |lowering| {
            let list = child(node, arguments);
            let mut arguments = match list.and_then(|list| lowering.definition.shape(list)) {
                Some(NodeShape::Arguments) => lowering.flattened(list),
                _ => lowering.all(list.into_iter().collect()),
            };
            arguments.extend(child(node, block).map(|block| lowering.lower(block)));
            Node::Call { callee: callee.into(), arguments, at }
        })
    }

    fn command(&mut self, node: TreeNode<'_>, program: Child, words: Child) -> Node {
        let (source, at) = (self.source(node), node.start_byte());
        let start = source.split_whitespace().next().unwrap_or_default().to_lowercase();
        let program = self.part(node, program);
        if start == "." {
            let (callee, arguments) = (Node::Name("dot-source".into()).into(), vec![program]);
            return Node::Call { callee, arguments, at };
        }
        self.as_message(self.definition.printers.contains(&start.as_str()), |lowering| {
            let mut items = lowering.items(child(node, words));
            items.retain(|item| {
                !matches!(lowering.definition.shape(*item), Some(NodeShape::Ignored))
            });
            // `$dir\name` is one word, which the grammar gives in parts.
            let word = |parts: &[TreeNode<'_>]| match parts {
                [only] => lowering.lower(*only),
                _ => Node::Joined(lowering.all(parts.to_vec())),
            };
            let words =
                items.chunk_by(|one, next| one.end_byte() == next.start_byte()).map(word).collect();
            Node::Command { program: program.into(), words, input: None, at }
        })
    }

    fn pipeline(&mut self, node: TreeNode<'_>) -> Node {
        let stages = self.children(node).into_iter().take(MAX_DEPTH);
        let piped = stages.reduce(|before, stage| match stage {
            Node::Command { program, words, at, .. } => {
                Node::Command { program, words, input: Some(before.into()), at }
            }
            other => Node::Mixed(vec![before, other]),
        });
        piped.unwrap_or_default()
    }

    fn keyed(&mut self, node: TreeNode<'_>, key: Child, value: Child) -> Node {
        let name = child(node, key).map(|key| self.name(key)).unwrap_or_default();
        let value = match child(node, value) {
            Some(value) => self.lower(value),
            None => Node::Name(Rc::clone(&name)),
        };
        Node::Keyed(name, value.into())
    }

    fn operation(&mut self, node: TreeNode<'_>) -> Node {
        let operator = node.child(1).map(|operator| self.source(operator)).unwrap_or_default();
        let mut operands = self.children(node);
        match operator {
            "+" => Node::Joined(operands),
            "/" if operands.len() == 2 => {
                operands.insert(1, Node::Text("/".into()));
                Node::Joined(operands)
            }
            "<<" if operands.len() == 2 => Node::Assign {
                value: operands.pop().unwrap_or_default().into(),
                target: operands.pop().unwrap_or_default().into(),
                binding: Binding::Appended,
                at: node.start_byte(),
            },
            "==" | "===" | "!=" | "!==" | "<" | "<=" | ">" | ">=" | "=~" | "in" | "instanceof"
            | "-eq" | "-ne" | "-" | "*" => Node::Test(operands),
            _ => Node::Mixed(operands),
        }
    }

    /// A loop has further children, which follow the assignment.
    fn assignment(
        &mut self,
        node: TreeNode<'_>,
        target: Child,
        value: Child,
        binding: Binding,
    ) -> Node {
        let adds = node.child(1).is_some_and(|operator| self.source(operator) == "+=");
        let assignment = Node::Assign {
            target: self.part(node, target).into(),
            value: self.part(node, value).into(),
            binding: if adds { Binding::Appended } else { binding },
            at: node.start_byte(),
        };
        let own = [child(node, target), child(node, value)];
        let mut rest = named_children(node);
        rest.retain(|part| binding == Binding::Element && !own.contains(&Some(*part)));
        if rest.is_empty() {
            return assignment;
        }
        Node::Block(vec![assignment, Node::Branch(Node::Block(self.all(rest)).into())])
    }

    fn function(
        &mut self,
        node: TreeNode<'_>,
        name: Option<Name>,
        lists: &[Child],
        (body, gives_body): (Child, bool),
    ) -> Node {
        let body = child(node, body);
        let mut lists: Vec<_> = lists.iter().filter_map(|list| child(node, *list)).collect();
        // `x => …` has no list, and `param(…)` stands within the body.
        lists.extend(node.child_by_field_name("parameter"));
        lists.extend(body.and_then(|body| child(body, Child::Kind("param_block"))));
        let mut parameters = Vec::new();
        for list in lists {
            let is_name = matches!(self.definition.shape(list), Some(NodeShape::Name));
            for item in if is_name { vec![list] } else { self.items(Some(list)) } {
                self.add_parameters(item, &mut parameters);
            }
        }
        let body = body.map(|body| self.lower(body)).unwrap_or_default();
        let body = if gives_body { Node::Return(body.into()) } else { body };
        Node::Function(Rc::new(Function { name, parameters, body }))
    }

    fn add_parameters(&mut self, node: TreeNode<'_>, parameters: &mut Vec<Parameter>) {
        let shape = self.definition.shape(node);
        let (targets, default) = match shape {
            // `a, b string` declares two.
            Some(NodeShape::Parameter { target: Child::Field(name), default }) => {
                (node.children_by_field_name(name, &mut node.walk()).collect(), default)
            }
            Some(NodeShape::Parameter { target, default }) => {
                (Vec::from_iter(child(node, target)), default)
            }
            _ => (vec![node], Child::Absent),
        };
        for target in targets {
            let takes_rest =
                matches!(self.definition.shape(target), Some(NodeShape::RestParameter));
            match self.lower(target) {
                Node::Nothing => {}
                Node::Name(name) if matches!(&*name, OWN_OBJECT | "cls") => {}
                target => parameters.push(Parameter {
                    target,
                    default: self.part(node, default),
                    takes_rest,
                }),
            }
        }
    }

    /// The name in an import, and the one that it gets.
    fn imported(&self, node: TreeNode<'_>) -> (Name, Option<Name>) {
        let name = self.name(node.child_by_field_name("name").unwrap_or(node));
        (name, node.child_by_field_name("alias").map(|alias| self.name(alias)))
    }

    fn import_modules(&self, node: TreeNode<'_>) -> Node {
        let at = node.start_byte();
        let import = |item| match self.imported(item) {
            (module, Some(alias)) => vec![bind(alias, Node::Module(module, at), at)],
            (module, None) => {
                let first: Name = module.split('.').next().unwrap_or_default().into();
                vec![Node::Module(module, at), bind(Rc::clone(&first), Node::Module(first, at), at)]
            }
        };
        Node::Block(named_children(node).into_iter().flat_map(import).collect())
    }

    fn import_from(&mut self, node: TreeNode<'_>, source: Child, members: &[&str]) -> Node {
        let at = node.start_byte();
        let Some(source) = child(node, source) else {
            let exported = self.mixed(node);
            let is_default = node.child(1).is_some_and(|word| word.kind() == "default");
            return if is_default { bind("default".into(), exported, at) } else { exported };
        };
        let module = || Node::Module(self.name(source), at);
        let (mut pending, mut bindings) = (named_children(node), Vec::new());
        while let Some(part) = pending.pop() {
            if part == source {
                continue;
            } else if members.contains(&part.kind()) {
                let (name, alias) = self.imported(part);
                let alias = alias.unwrap_or(Rc::clone(&name));
                bindings.push(bind(alias, member(module(), name, at), at));
            } else if matches!(self.definition.shape(part), Some(NodeShape::Name)) {
                bindings.push(bind(self.name(part), module(), at));
            } else {
                pending.extend(named_children(part));
            }
        }
        if bindings.is_empty() { Node::Include(module().into()) } else { Node::Block(bindings) }
    }
}
