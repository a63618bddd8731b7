//! JavaScript and TypeScript, which one grammar reads.

use std::sync::OnceLock;

use super::super::definition::Child::{Absent, Field, Kind};
use super::super::definition::{Definition, Modules, NodeShape, Role, RoleRow};
use super::super::syntax::Binding;

pub(in super::super) static JAVASCRIPT: Definition = Definition {
    grammar: || tree_sitter_typescript::LANGUAGE_TSX.into(),
    shapes: SHAPES,
    roles: ROLES,
    printers: &["console.", "logger."],
    modules: Modules {
        endings: &["", ".js", ".mjs", ".cjs", ".ts", ".tsx", "/index.js", "/index.ts"],
        is_dotted: false,
        shares_folder: false,
    },
    habits: &[],
    index: OnceLock::new(),
};

#[rustfmt::skip]
const SHAPES: &[(&str, NodeShape)] = &[
    ("string_fragment escape_sequence regex type_annotation type_arguments type_alias_declaration interface_declaration jsx_text", NodeShape::Ignored),
    ("identifier this import", NodeShape::Name),
    ("number", NodeShape::Word),
    ("string template_string", NodeShape::Text),
    ("member_expression", NodeShape::Member { object: Field("object"), name: Field("property") }),
    ("subscript_expression", NodeShape::Index { object: Field("object"), key: Field("index") }),
    ("call_expression", NodeShape::Call { receiver: Absent, callee: Field("function"), arguments: Field("arguments"), block: Absent }),
    ("new_expression", NodeShape::Call { receiver: Absent, callee: Field("constructor"), arguments: Field("arguments"), block: Absent }),
    ("arguments", NodeShape::Arguments),
    ("pair pair_pattern", NodeShape::Keyed { key: Field("key"), value: Field("value") }),
    ("shorthand_property_identifier shorthand_property_identifier_pattern", NodeShape::Shorthand),
    ("array array_pattern", NodeShape::List),
    ("object object_pattern", NodeShape::Record),
    ("binary_expression", NodeShape::Operation),
    ("unary_expression", NodeShape::Test),
    ("throw_statement", NodeShape::Message),
    ("statement_block class_body", NodeShape::Block),
    ("if_statement else_clause while_statement for_statement switch_case catch_clause", NodeShape::Branch),
    ("variable_declarator public_field_definition", NodeShape::Assign { target: Field("name"), value: Field("value"), binding: Binding::Local }),
    ("export_specifier", NodeShape::Assign { target: Field("alias"), value: Field("name"), binding: Binding::Local }),
    ("assignment_expression augmented_assignment_expression", NodeShape::Assign { target: Field("left"), value: Field("right"), binding: Binding::Nearest }),
    ("for_in_statement", NodeShape::Assign { target: Field("left"), value: Field("right"), binding: Binding::Element }),
    ("property_identifier private_property_identifier", NodeShape::Name),
    ("function_declaration generator_function_declaration function_expression method_definition", NodeShape::Function { name: Field("name"), parameters: Field("parameters"), body: Field("body"), gives_body: false }),
    ("arrow_function", NodeShape::Function { name: Absent, parameters: Field("parameters"), body: Field("body"), gives_body: true }),
    ("required_parameter optional_parameter", NodeShape::Parameter { target: Field("pattern"), default: Field("value") }),
    ("assignment_pattern object_assignment_pattern", NodeShape::Parameter { target: Field("left"), default: Field("right") }),
    ("rest_pattern", NodeShape::RestParameter),
    ("class class_declaration abstract_class_declaration", NodeShape::Class { name: Field("name"), bases: Kind("class_heritage"), body: Field("body") }),
    ("return_statement yield_expression", NodeShape::Return),
    ("import_statement export_statement", NodeShape::ImportFrom { source: Field("source"), members: &["import_specifier", "export_specifier"] }),
];

#[rustfmt::skip]
const ROLES: &[RoleRow] = &[
    (Role::Environment, "process Bun Deno", "env"),
    (Role::Home, "os", "homedir"),
    (Role::Stdin, "process Bun Deno", "stdin"),
    (Role::Interpreter, "process", "execPath"),
    (Role::Imports, "-", "require import"),
    (Role::Wraps, "util -", "promisify"),
    (Role::Emits, "*", "emit"),
    (Role::Promises, "-", "Promise"),
    (Role::Evaluates, "- global globalThis window", "eval Function"),
    (Role::Evaluates, "vm", "Script runInContext runInNewContext runInThisContext compileFunction"),
    (Role::Evaluates, "*", "_compile"),
    (Role::StartsProcess, "child_process shelljs Bun -", "exec execSync execFile execFileSync spawn spawnSync fork"),
    (Role::StartsProcess, "- execa zx bun Bun Deno", "execa execaSync execaCommand $ Command"),
    (Role::Requests, "- global globalThis window undici", "fetch node-fetch axios got ky XMLHttpRequest"),
    (Role::Requests, "axios got ky http https undici superagent client", "get post put patch request"),
    (Role::Requests, "navigator dns", "sendBeacon lookup resolve resolveTxt"),
    (Role::Requests, "*", "sendMail"),
    (Role::RequestsAddress, "*", "get post put patch request"),
    (Role::Connects, "net tls dgram ws -", "connect createConnection Socket createSocket WebSocket ws"),
    (Role::Wires, "* -", "pipe pipeTo pipeline"),
    (Role::Decodes, "- *", "atob fromCharCode gunzipSync inflateSync brotliDecompressSync"),
    (Role::DecodesAs, "Buffer buffer", "from"),
    (Role::Digests, "crypto", "createHash"),
    (Role::Opens, "* -", "readFile readFileSync readTextFile createReadStream openSync"),
    (Role::Opens, "Bun", "file"),
    (Role::Writes, "* -", "writeFile writeFileSync writeTextFile appendFile appendFileSync createWriteStream outputFileSync"),
    (Role::Writes, "Bun", "write"),
    (Role::Copies, "fs", "copyFile copyFileSync cp cpSync rename renameSync"),
    (Role::Collects, "*", "push unshift append add set write end send setHeader connect"),
    (Role::Picks, "*", "split match find exec pop"),
    (Role::Summarises, "-", "Boolean Number parseInt"),
    (Role::Summarises, "*", "existsSync statSync startsWith endsWith includes indexOf test has some every digest sign address log error keys isArray"),
];
