//! How a language is described. All that differs between languages stands in such tables.

use std::collections::HashMap;
use std::sync::OnceLock;

use super::syntax::Binding;

/// Where a node of tree-sitter has one of its parts.
#[derive(Clone, Copy)]
pub(super) enum Child {
    Field(&'static str),
    /// Among its named children.
    At(u32),
    Kind(&'static str),
    Absent,
}

/// What a kind of node means. One that no table lists mixes the data of its children.
#[derive(Clone, Copy)]
pub(super) enum NodeShape {
    Ignored,
    Name,
    /// Such as `@name`, a field of the present object.
    OwnField,
    /// A literal without quotes.
    Word,
    /// A literal in quotes. Its children that are not ignored are its placeholders.
    Text,
    /// A text in backticks, which a shell runs.
    ShellText,
    Member {
        object: Child,
        name: Child,
    },
    Index {
        object: Child,
        key: Child,
    },
    /// `block` is passed as a last argument.
    Call {
        receiver: Child,
        callee: Child,
        arguments: Child,
        block: Child,
    },
    /// A list of arguments or of parameters, which may hold another.
    Arguments,
    Command {
        program: Child,
        words: Child,
    },
    Pipeline,
    Keyed {
        key: Child,
        value: Child,
    },
    /// `{ name }`, which is both the key and the value.
    Shorthand,
    List,
    Record,
    Joined,
    /// Its operator tells whether it joins, mixes or tests.
    Operation,
    Test,
    /// What it holds is only shown to a person.
    Message,
    /// A text that is a statement of its own is documentation.
    Statement,
    Block,
    Branch,
    /// Its first child is computed from the others.
    Comprehension,
    Assign {
        target: Child,
        value: Child,
        binding: Binding,
    },
    Outer,
    Function {
        name: Child,
        parameters: Child,
        body: Child,
        gives_body: bool,
    },
    /// A function whose receiver is its first parameter.
    Method {
        receiver: Child,
    },
    Parameter {
        target: Child,
        default: Child,
    },
    RestParameter,
    Class {
        name: Child,
        bases: Child,
        body: Child,
    },
    Return,
    /// Each child names a module, perhaps with an `alias`.
    ImportModules,
    /// The children of the kinds in `members` name parts of the module, and other names the module itself.
    ImportFrom {
        source: Child,
        members: &'static [&'static str],
    },
    ImportAs {
        source: Child,
        alias: Child,
    },
}

/// What a name of a library does with data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// It is all the variables.
    Environment,
    /// It gives the variable that its argument names.
    Variable,
    Home,
    Stdin,
    /// It is the path of the running interpreter.
    Interpreter,
    /// It gives the module that its argument names.
    Imports,
    Includes,
    /// It gives the member that its second argument names.
    Looks,
    /// It gives an object of the type that its argument names.
    Constructs,
    /// It gives a function that does what its argument does.
    Wraps,
    /// Its callback passes the result to its first parameter.
    Promises,
    /// It calls the callbacks that were given for the event that it names.
    Emits,
    Evaluates,
    /// It runs code only if what it loads has come from the network.
    Unpickles,
    RunsFile,
    StartsProcess,
    /// It sends its arguments, and gives a download.
    Requests,
    /// It acts as `Requests` if it is given an address. Otherwise it gives a part of its receiver.
    RequestsAddress,
    /// It saves the download in its second argument.
    Downloads,
    /// It sends the file that its last argument names.
    Uploads,
    Connects,
    /// It ties streams or descriptors to each other.
    Wires,
    Decodes,
    /// It decodes, if an argument names an encoding.
    DecodesAs,
    Digests,
    /// It reads the file of its first argument, or writes it if a mode says so.
    Opens,
    /// It acts as `Opens` on the file of its receiver.
    OpensReceiver,
    Writes,
    WritesReceiver,
    /// It copies its first argument to its second.
    Copies,
    /// It puts files into its receiver, an archive.
    Packs,
    /// It makes the archive of its first argument from the others.
    Archives,
    MakesTemporary,
    /// It sets something up to run later.
    Schedules,
    /// It adds its arguments to its receiver.
    Collects,
    /// It gives a part of its receiver.
    Picks,
    /// It tells about data, and passes none of it on.
    Summarises,
}

/// A role, the libraries that have it and its functions, each apart by spaces.
/// The library `-` stands for a bare name, and `*` for any receiver.
pub(super) type RoleRow = (Role, &'static str, &'static str);

/// How a language finds the other files of a bundle.
pub(super) struct Modules {
    /// What may follow a module's name in its path.
    pub endings: &'static [&'static str],
    /// Whether its dots stand for folders.
    pub is_dotted: bool,
    /// Whether all files of a folder share their names.
    pub shares_folder: bool,
}

/// The habits that only some languages have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Habit {
    /// Names ignore case, and paths have backslashes.
    Windows,
    /// A function's bare name calls it, also within a class.
    CallsBareNames,
    /// Vendors publish one line in it that installs their tool.
    HasInstallerLines,
    /// A call may give several results, of which the first has the data.
    GivesSeveral,
}

pub(super) struct Definition {
    pub grammar: fn() -> tree_sitter::Language,
    /// Kinds of node, apart by spaces.
    pub shapes: &'static [(&'static str, NodeShape)],
    /// The first row that fits counts.
    pub roles: &'static [RoleRow],
    /// The starts of the calls that only show their arguments.
    pub printers: &'static [&'static str],
    pub modules: Modules,
    pub habits: &'static [Habit],
    pub index: OnceLock<Lookup>,
}

/// The tables in a form that is quick to look things up in.
pub(super) struct Lookup {
    /// The shape of each kind of node, by the kind's id.
    shapes: Vec<Option<NodeShape>>,
    /// The roles, by the function's name.
    roles: HashMap<&'static str, Vec<(&'static str, Role)>>,
}

impl Definition {
    fn index(&self) -> &Lookup {
        self.index.get_or_init(|| {
            let grammar = (self.grammar)();
            let by_kind: HashMap<_, _> = self
                .shapes
                .iter()
                .flat_map(|(kinds, shape)| kinds.split_whitespace().map(|kind| (kind, *shape)))
                .collect();
            let ids = (0..=u16::MAX).take(grammar.node_kind_count());
            let shape_of = |id| by_kind.get(grammar.node_kind_for_id(id)?).copied();
            let mut roles: HashMap<_, Vec<_>> = HashMap::new();
            for (role, libraries, functions) in self.roles {
                for function in functions.split_whitespace() {
                    roles.entry(function).or_default().push((*libraries, *role));
                }
            }
            Lookup { shapes: ids.map(shape_of).collect(), roles }
        })
    }

    pub(super) fn shape(&self, node: tree_sitter::Node<'_>) -> Option<NodeShape> {
        self.index().shapes.get(usize::from(node.kind_id())).copied().flatten()
    }

    /// `name` has its library before the first dot, and its function after the last.
    pub(super) fn role(&self, name: &str) -> Option<Role> {
        let (library, function) = match (name.split_once('.'), name.rsplit_once('.')) {
            (Some((library, _)), Some((_, function))) => (library, function),
            _ => ("-", name),
        };
        let fits = |known: &str| known == library || (known == "*" && library != "-");
        let rows = self.index().roles.get(function)?;
        rows.iter().find(|(known, _)| known.split_whitespace().any(fits)).map(|(_, role)| *role)
    }

    pub(super) fn has(&self, habit: Habit) -> bool {
        self.habits.contains(&habit)
    }
}

#[cfg(test)]
mod tests {
    use super::super::languages::ALL;

    #[test]
    fn each_kind_in_a_table_is_one_of_its_grammar() {
        for definition in ALL {
            let grammar = (definition.grammar)();
            let kinds = definition.shapes.iter().flat_map(|(kinds, _)| kinds.split_whitespace());
            let unknown: Vec<_> =
                kinds.filter(|kind| grammar.id_for_node_kind(kind, true) == 0).collect();
            assert_eq!(unknown, [""; 0]);
        }
    }
}
