//! Describes Go's syntax and library to the analysis of programs.

use std::sync::OnceLock;

use super::super::definition::Child::{Absent, Field};
use super::super::definition::{Definition, Habit, Modules, NodeShape, Role, RoleRow};
use super::super::syntax::Binding;

pub(in super::super) static GO: Definition = Definition {
    grammar: || tree_sitter_go::LANGUAGE.into(),
    shapes: SHAPES,
    roles: ROLES,
    printers: &["fmt.Print", "fmt.Errorf", "log."],
    modules: Modules { endings: &[".go"], is_dotted: false, shares_folder: true },
    habits: &[Habit::GivesSeveral],
    index: OnceLock::new(),
};

#[rustfmt::skip]
const SHAPES: &[(&str, NodeShape)] = &[
    ("interpreted_string_literal_content raw_string_literal_content escape_sequence type_declaration", NodeShape::Ignored),
    ("identifier", NodeShape::Name),
    ("int_literal", NodeShape::Word),
    ("interpreted_string_literal raw_string_literal", NodeShape::Text),
    ("selector_expression", NodeShape::Member { object: Field("operand"), name: Field("field") }),
    ("qualified_type", NodeShape::Member { object: Field("package"), name: Field("name") }),
    ("package_identifier", NodeShape::Name),
    ("index_expression", NodeShape::Index { object: Field("operand"), key: Field("index") }),
    ("call_expression", NodeShape::Call { receiver: Absent, callee: Field("function"), arguments: Field("arguments"), block: Absent }),
    ("argument_list", NodeShape::Arguments),
    ("keyed_element", NodeShape::Keyed { key: Field("key"), value: Field("value") }),
    ("expression_list", NodeShape::List),
    ("literal_value", NodeShape::Record),
    ("binary_expression", NodeShape::Operation),
    ("block statement_list", NodeShape::Block),
    ("if_statement for_statement expression_case default_case", NodeShape::Branch),
    ("short_var_declaration", NodeShape::Assign { target: Field("left"), value: Field("right"), binding: Binding::Local }),
    ("var_spec const_spec", NodeShape::Assign { target: Field("name"), value: Field("value"), binding: Binding::Local }),
    ("assignment_statement", NodeShape::Assign { target: Field("left"), value: Field("right"), binding: Binding::Nearest }),
    ("range_clause", NodeShape::Assign { target: Field("left"), value: Field("right"), binding: Binding::Element }),
    ("function_declaration func_literal", NodeShape::Function { name: Field("name"), parameters: Field("parameters"), body: Field("body"), gives_body: false }),
    ("method_declaration", NodeShape::Method { receiver: Field("receiver") }),
    ("parameter_declaration", NodeShape::Parameter { target: Field("name"), default: Absent }),
    ("variadic_parameter_declaration", NodeShape::RestParameter),
    ("return_statement", NodeShape::Return),
    ("import_spec", NodeShape::ImportAs { source: Field("path"), alias: Field("name") }),
];

#[rustfmt::skip]
const ROLES: &[RoleRow] = &[
    (Role::Environment, "os", "Environ"),
    (Role::Variable, "os", "Getenv LookupEnv"),
    (Role::Home, "os user", "UserHomeDir HomeDir"),
    (Role::Stdin, "os", "Stdin"),
    (Role::StartsProcess, "exec syscall os", "Command CommandContext Exec StartProcess"),
    (Role::RunsFile, "plugin", "Open"),
    (Role::Requests, "http client", "Get Post PostForm NewRequest NewRequestWithContext Do"),
    (Role::Requests, "smtp net", "SendMail LookupHost LookupTXT"),
    (Role::RequestsAddress, "*", "Get Post Do"),
    (Role::Connects, "net tls", "Dial DialTimeout"),
    (Role::Wires, "io fmt", "Copy WriteString Fprint Fprintf Fprintln"),
    (Role::Decodes, "base64 hex", "DecodeString"),
    (Role::Digests, "sha256 sha512", "Sum256 Sum512 New"),
    (Role::Opens, "os ioutil", "ReadFile Open"),
    (Role::Writes, "os ioutil", "WriteFile Create OpenFile"),
    (Role::Copies, "os", "Rename"),
    (Role::MakesTemporary, "os ioutil", "CreateTemp TempFile"),
    (Role::Collects, "*", "Write WriteString WriteField Set Add"),
    (Role::Picks, "strings", "Split Cut"),
    (Role::Summarises, "- *", "len Stat HasPrefix HasSuffix Contains Print Printf Println"),
];
