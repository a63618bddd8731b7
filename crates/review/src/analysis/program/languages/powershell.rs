//! PowerShell. Its names are in lower case here.

use std::sync::OnceLock;

use super::super::definition::Child::{Absent, At, Field, Kind};
use super::super::definition::{Definition, Habit, Modules, NodeShape, Role, RoleRow};
use super::super::syntax::Binding;

pub(in super::super) static POWERSHELL: Definition = Definition {
    grammar: || tree_sitter_powershell::LANGUAGE.into(),
    shapes: SHAPES,
    roles: ROLES,
    printers: &["write-host", "write-warning", "write-error", "write-verbose"],
    modules: Modules { endings: &["", ".psm1"], is_dotted: false, shares_folder: false },
    habits: &[Habit::Windows, Habit::HasInstallerLines],
    index: OnceLock::new(),
};

#[rustfmt::skip]
const SHAPES: &[(&str, NodeShape)] = &[
    ("command_argument_sep attribute_list", NodeShape::Ignored),
    ("variable command_name type_literal", NodeShape::Name),
    ("generic_token command_parameter integer_literal path_command_name_token file_redirection_operator", NodeShape::Word),
    ("expandable_string_literal expandable_here_string_literal verbatim_string_characters verbatim_here_string_characters", NodeShape::Text),
    ("path_command_name", NodeShape::Joined),
    ("member_access", NodeShape::Member { object: At(0), name: Kind("member_name") }),
    ("element_access", NodeShape::Index { object: At(0), key: At(1) }),
    ("invokation_expression", NodeShape::Call { receiver: At(0), callee: Kind("member_name"), arguments: Kind("argument_list"), block: Absent }),
    ("argument_list argument_expression_list hash_literal_body parameter_list redirection", NodeShape::Arguments),
    ("command", NodeShape::Command { program: Field("command_name"), words: Field("command_elements") }),
    ("pipeline_chain", NodeShape::Pipeline),
    ("hash_entry", NodeShape::Keyed { key: At(0), value: At(1) }),
    ("hash_literal_expression", NodeShape::Record),
    ("additive_expression additive_argument_expression comparison_expression", NodeShape::Operation),
    ("statement_list", NodeShape::Block),
    ("if_statement elseif_clause else_clause while_statement catch_clause switch_clause", NodeShape::Branch),
    ("assignment_expression", NodeShape::Assign { target: At(0), value: Field("value"), binding: Binding::Nearest }),
    ("script_parameter", NodeShape::Parameter { target: Kind("variable"), default: Kind("script_parameter_default") }),
    ("foreach_statement", NodeShape::Assign { target: Kind("variable"), value: Kind("pipeline"), binding: Binding::Element }),
    ("function_statement", NodeShape::Function { name: Kind("function_name"), parameters: Kind("function_parameter_declaration"), body: Kind("script_block"), gives_body: true }),
    ("script_block_expression", NodeShape::Function { name: Absent, parameters: Kind("param_block"), body: Kind("script_block"), gives_body: true }),
    ("flow_control_statement", NodeShape::Return),
];

#[rustfmt::skip]
const ROLES: &[RoleRow] = &[
    (Role::Environment, "- *", "env: getenvironmentvariables"),
    (Role::Variable, "*", "getenvironmentvariable"),
    (Role::Home, "-", "$home"),
    (Role::Stdin, "- console", "$input in"),
    (Role::Includes, "-", "dot-source import-module"),
    (Role::Constructs, "-", "new-object"),
    (Role::Evaluates, "-", "iex invoke-expression add-type"),
    (Role::Evaluates, "scriptblock", "create"),
    (Role::Evaluates, "reflection system", "load"),
    (Role::StartsProcess, "-", "start-process saps start invoke-item"),
    (Role::Requests, "-", "irm iwr invoke-restmethod invoke-webrequest start-bitstransfer send-mailmessage"),
    (Role::Requests, "*", "downloadstring downloaddata uploadstring uploaddata uploadvalues postasync getstringasync"),
    (Role::Downloads, "*", "downloadfile"),
    (Role::Uploads, "*", "uploadfile"),
    (Role::Connects, "*", "tcpclient"),
    (Role::Decodes, "*", "frombase64string"),
    (Role::Digests, "-", "get-filehash get-authenticodesignature"),
    (Role::Opens, "- *", "get-content gc cat type readalltext readallbytes readalllines"),
    (Role::Writes, "- *", "set-content add-content ac out-file writealltext writeallbytes appendalltext"),
    (Role::Copies, "-", "copy-item move-item compress-archive"),
    (Role::MakesTemporary, "- *", "new-temporaryfile gettempfilename"),
    (Role::Schedules, "-", "register-scheduledtask register-scheduledjob"),
    (Role::Collects, "*", "add write writeline read"),
    (Role::Picks, "- *", "select-string split"),
    (Role::Summarises, "- *", "test-path write-host write-warning write-error measure-object contains"),
];
