//! Describes Ruby's syntax and library to the analysis of programs.

use std::sync::OnceLock;

use super::super::definition::Child::{Absent, At, Field};
use super::super::definition::{Definition, Habit, Modules, NodeShape, Role, RoleRow};
use super::super::syntax::Binding;

pub(in super::super) static RUBY: Definition = Definition {
    grammar: || tree_sitter_ruby::LANGUAGE.into(),
    shapes: SHAPES,
    roles: ROLES,
    printers: &["puts ", "warn ", "abort ", "raise "],
    modules: Modules { endings: &[".rb", ""], is_dotted: false, shares_folder: false },
    habits: &[Habit::CallsBareNames],
    index: OnceLock::new(),
};

#[rustfmt::skip]
const SHAPES: &[(&str, NodeShape)] = &[
    ("string_content escape_sequence heredoc_content heredoc_end regex", NodeShape::Ignored),
    ("identifier constant global_variable self", NodeShape::Name),
    ("instance_variable class_variable", NodeShape::OwnField),
    ("integer simple_symbol", NodeShape::Word),
    ("string bare_string heredoc_body", NodeShape::Text),
    ("subshell", NodeShape::ShellText),
    ("scope_resolution", NodeShape::Member { object: Field("scope"), name: Field("name") }),
    ("element_reference", NodeShape::Index { object: Field("object"), key: At(1) }),
    ("call", NodeShape::Call { receiver: Field("receiver"), callee: Field("method"), arguments: Field("arguments"), block: Field("block") }),
    ("argument_list", NodeShape::Arguments),
    ("pair", NodeShape::Keyed { key: Field("key"), value: Field("value") }),
    ("array string_array left_assignment_list right_assignment_list", NodeShape::List),
    ("hash", NodeShape::Record),
    ("binary", NodeShape::Operation),
    ("body_statement block_body then", NodeShape::Block),
    ("if unless elsif else while when rescue if_modifier unless_modifier", NodeShape::Branch),
    ("assignment operator_assignment", NodeShape::Assign { target: Field("left"), value: Field("right"), binding: Binding::Nearest }),
    ("for", NodeShape::Assign { target: Field("pattern"), value: Field("value"), binding: Binding::Element }),
    ("method singleton_method", NodeShape::Function { name: Field("name"), parameters: Field("parameters"), body: Field("body"), gives_body: true }),
    ("block do_block lambda", NodeShape::Function { name: Absent, parameters: Field("parameters"), body: Field("body"), gives_body: true }),
    ("optional_parameter keyword_parameter", NodeShape::Parameter { target: Field("name"), default: Field("value") }),
    ("splat_parameter hash_splat_parameter", NodeShape::RestParameter),
    ("class module", NodeShape::Class { name: Field("name"), bases: Field("superclass"), body: Field("body") }),
    ("return", NodeShape::Return),
];

#[rustfmt::skip]
const ROLES: &[RoleRow] = &[
    (Role::Environment, "-", "ENV"),
    (Role::Home, "Dir", "home"),
    (Role::Stdin, "-", "STDIN $stdin"),
    (Role::Includes, "-", "require require_relative load"),
    (Role::Evaluates, "- *", "eval instance_eval class_eval"),
    (Role::Unpickles, "Marshal", "load"),
    (Role::StartsProcess, "- Kernel Process IO Open3", "system exec spawn popen popen2e popen3 capture2 capture2e capture3"),
    (Role::Requests, "Net http HTTParty RestClient Faraday HTTP", "get get_response post post_form put patch request start"),
    (Role::Requests, "URI", "open read"),
    (Role::RequestsAddress, "*", "get post put request fetch"),
    (Role::Connects, "TCPSocket UDPSocket Socket", "new open tcp"),
    (Role::Wires, "IO *", "copy_stream reopen"),
    (Role::Decodes, "*", "decode64 strict_decode64 urlsafe_decode64 inflate unpack unpack1"),
    (Role::Digests, "Digest", "hexdigest file"),
    (Role::Opens, "File IO YAML JSON -", "read binread readlines foreach open load_file"),
    (Role::Writes, "File IO", "write binwrite"),
    (Role::OpensReceiver, "Pathname", "read"),
    (Role::Copies, "FileUtils", "cp cp_r mv install"),
    (Role::MakesTemporary, "Tempfile", "new create"),
    (Role::Collects, "*", "push concat merge! store write puts print send set_form set_form_data"),
    (Role::Picks, "*", "split match find dig"),
    (Role::Summarises, "-", "puts warn p"),
    (Role::Summarises, "*", "exist? file? empty? include? start_with? size length keys"),
];
