//! The one syntax tree that every language is lowered to. It keeps only how data moves.

use std::rc::Rc;

pub(super) type Name = Rc<str>;

#[derive(Debug, Default)]
pub(super) enum Node {
    #[default]
    Nothing,
    Text(Name),
    Name(Name),
    /// `object.name` and `object[key]`.
    Member {
        object: Box<Node>,
        key: Box<Node>,
        at: usize,
    },
    Call {
        callee: Box<Node>,
        arguments: Vec<Node>,
        at: usize,
    },
    /// A call whose flags and values stand in a row, as in a shell.
    Command {
        program: Box<Node>,
        words: Vec<Node>,
        input: Option<Box<Node>>,
        at: usize,
    },
    /// A named argument, or a field of a record.
    Keyed(Name, Box<Node>),
    List(Vec<Node>),
    Record(Vec<Node>),
    /// Texts or lists, one after the other.
    Joined(Vec<Node>),
    /// Its value is made from those of all its parts.
    Mixed(Vec<Node>),
    /// Its parts run, and their data goes no further.
    Test(Vec<Node>),
    /// Its value is that of its last part.
    Block(Vec<Node>),
    /// It may or may not run.
    Branch(Box<Node>),
    Assign {
        target: Box<Node>,
        value: Box<Node>,
        binding: Binding,
        at: usize,
    },
    /// These names mean the variables outside the function.
    Outer(Vec<Name>),
    Function(Rc<Function>),
    Class {
        name: Option<Name>,
        bases: Box<Node>,
        body: Box<Node>,
    },
    Return(Box<Node>),
    Module(Name, usize),
    /// All names of a module become those of the present scope.
    Include(Box<Node>),
}

/// What an assignment does to its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Binding {
    /// It is a variable of the present function.
    Local,
    /// It is the nearest variable of that name.
    Nearest,
    /// The value is added to what the target has.
    Appended,
    /// The target gets each element of the value.
    Element,
}

#[derive(Debug)]
pub(super) struct Function {
    /// The function's name. It starts with a dot for a method that is declared apart from its type.
    pub name: Option<Name>,
    pub parameters: Vec<Parameter>,
    pub body: Node,
}

#[derive(Debug)]
pub(super) struct Parameter {
    pub target: Node,
    pub default: Node,
    /// Whether it takes all the arguments that are left.
    pub takes_rest: bool,
}

/// One file or sample.
#[derive(Debug, Default)]
pub(super) struct Program {
    pub root: Node,
    /// Its literals with their offsets, apart from messages and documentation.
    pub texts: Vec<(Name, usize)>,
    /// Whether much of it could not be parsed, or nests too deeply.
    pub is_incomplete: bool,
    pub bytes: usize,
}
