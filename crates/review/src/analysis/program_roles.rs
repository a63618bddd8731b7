//! What a call in Python, JavaScript or the like does with data, by its name.

use super::data::{Data, Holds};

const WEB_LIBRARIES: &[&str] = &[
    "requests",
    "httpx",
    "axios",
    "http",
    "https",
    "got",
    "ky",
    "aiohttp",
    "superagent",
    "session",
    "urllib3",
];
const PROCESS_CALLS: &[&str] = &[
    "Popen",
    "call",
    "check_call",
    "check_output",
    "create_subprocess_exec",
    "create_subprocess_shell",
    "exec",
    "execFile",
    "execFileSync",
    "execSync",
    "execl",
    "execlp",
    "execv",
    "execve",
    "execvp",
    "fork",
    "getoutput",
    "popen",
    "run",
    "spawn",
    "spawnSync",
    "startfile",
    "system",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Evaluates,
    StartsProcess,
    /// Sends its arguments, and gives a download.
    Requests,
    Connects,
    /// Hands its arguments to a connection or a request.
    Sends,
    /// Ties a descriptor or a stream to another.
    Wires,
    Decodes,
    /// Reads the file that it is given, or writes it if its mode says so.
    Opens,
    /// Its first argument, or else its receiver, is the file.
    WritesFile,
    /// From its first argument to its second.
    Copies,
    /// Adds its arguments to its receiver.
    Collects,
    /// Gives a part of what it is given.
    Picks,
    /// Tells about data, and passes none of it on.
    Summarises,
    Other,
}

/// `receiver` is what stands before the last dot.
pub(super) fn role(callee: &str, receiver: &Data, arguments: &Data) -> Role {
    let (owner, method) = callee.rsplit_once('.').unwrap_or(("", callee));
    let (is_bare, library) = (!callee.contains('.'), owner.rsplit('.').next().unwrap_or(owner));
    let is_from = |module: &str| {
        library == module
            || receiver.texts.iter().any(|text| text.trim_start_matches("node:") == module)
    };
    let has_text = |texts: &[&str]| arguments.texts.iter().any(|text| texts.contains(&&**text));
    let has_url = || {
        arguments.texts.first().is_some_and(|text| text.starts_with("http") && text.contains("://"))
    };
    let is_connection = receiver.holds.intersects(Holds::SOCKET | Holds::DOWNLOAD);
    match method {
        "eval" | "Function" | "execfile" | "instance_eval"
            if is_bare || matches!(owner, "global" | "globalThis" | "window" | "builtins") =>
        {
            Role::Evaluates
        }
        "exec" if is_bare || owner == "builtins" => Role::Evaluates,
        "run_path" | "runInContext" | "runInNewContext" | "runInThisContext"
        | "compileFunction" | "_compile" => Role::Evaluates,
        "Script" if is_from("vm") => Role::Evaluates,
        "loads"
            if matches!(owner, "pickle" | "dill") && arguments.holds.contains(Holds::DOWNLOAD) =>
        {
            Role::Evaluates
        }
        _ if PROCESS_CALLS.contains(&method)
            && (["subprocess", "os", "child_process", "pty", "asyncio", "Bun"]
                .into_iter()
                .any(is_from)
                || (is_bare && !matches!(method, "run" | "call" | "fork"))) =>
        {
            Role::StartsProcess
        }
        "shell_exec" | "passthru" | "execa" | "execAsync" => Role::StartsProcess,
        "fetch" | "got" | "axios" if is_bare || matches!(owner, "globalThis" | "window") => {
            Role::Requests
        }
        "urlopen" | "urlretrieve" | "Request" | "post" | "post_form" | "sendBeacon"
        | "sendmail" | "HTTPSConnection" | "HTTPConnection" | "XMLHttpRequest" | "WebSocket"
        | "FTP" | "gethostbyname" => Role::Requests,
        "get" | "put" | "patch" | "request" | "stream" | "open" | "file_get_contents"
            if WEB_LIBRARIES.contains(&library)
                || is_from("https")
                || is_from("http")
                || has_url() =>
        {
            Role::Requests
        }
        "socket" | "create_connection" | "createConnection" | "Socket" | "fsockopen"
            if library != "io" && !matches!(owner, "mysql" | "mongoose") =>
        {
            Role::Connects
        }
        "connect" | "new" | "open"
            if is_from("net") || is_from("tls") || library == "TCPSocket" =>
        {
            Role::Connects
        }
        "send" | "sendall" | "sendto" | "write" | "end" | "request" | "storbinary"
            if is_connection && receiver.texts.iter().all(|text| !is_write_mode(text)) =>
        {
            Role::Sends
        }
        "dup2" | "pipe" => Role::Wires,
        "b64decode" | "urlsafe_b64decode" | "b32decode" | "b85decode" | "a85decode"
        | "b16decode" | "fromhex" | "unhexlify" | "atob" | "decode64" | "base64_decode"
        | "decompress" | "fromCharCode" => Role::Decodes,
        "from" | "decode" if has_text(&["base64", "hex", "rot13", "rot_13"]) => Role::Decodes,
        "open" | "read_text" | "read_bytes" | "readFile" | "readFileSync" | "readTextFile"
        | "createReadStream" | "file_get_contents" | "make_archive" | "dotenv_values" => {
            Role::Opens
        }
        "read" if owner == "File" => Role::Opens,
        "write_text" | "write_bytes" | "writeFile" | "writeFileSync" | "appendFile"
        | "appendFileSync" | "createWriteStream" => Role::WritesFile,
        "copy" | "copy2" | "copyfile" | "copytree" | "copyfileobj" | "copyFile"
        | "copyFileSync" | "cpSync" | "move"
            if !arguments.texts.is_empty() || arguments.is_telling() =>
        {
            Role::Copies
        }
        "append" | "push" | "extend" | "update" | "add" | "set" | "write" | "attach"
        | "connect"
            if !is_bare =>
        {
            Role::Collects
        }
        "get" | "getenv" | "split" | "splitlines" | "partition" | "match" | "search"
        | "findall" | "pop" | "find" | "exec" => Role::Picks,
        "len" | "bool" | "int" | "isinstance" | "exists" | "existsSync" | "is_file"
        | "startswith" | "startsWith" | "endswith" | "includes" | "test" | "hexdigest"
        | "digest" | "sign" | "getsockname" | "address" | "print" | "log" | "keys" => {
            Role::Summarises
        }
        _ => Role::Other,
    }
}

pub(super) fn is_write_mode(text: &str) -> bool {
    matches!(text, "w" | "a" | "wb" | "ab" | "w+" | "a+" | "wt" | "at" | "x")
}

/// What a name holds before any code has run.
pub(super) fn built_in(name: &str) -> Option<Data> {
    let name = name.trim_start_matches("os.");
    let variable =
        ["process.env", "Bun.env", "environ", "ENV"].iter().find_map(|all| name.strip_prefix(all));
    match (name, variable) {
        (_, Some("" | ".copy" | ".items" | ".values" | ".to_h")) => {
            Some(Data::holding(Holds::ALL_SECRETS))
        }
        (_, Some(rest)) => rest
            .strip_prefix('.')
            .map(|rest| Data::of_variable(rest.split('.').next().unwrap_or(rest))),
        ("sys.executable" | "process.execPath", _) => Some(Data::of_text("python")),
        ("homedir" | "Path.home" | "pathlib.Path.home" | "Dir.home" | ".homedir", _) => {
            Some(Data::holding(Holds::HOME))
        }
        _ => None,
    }
}

pub(super) fn is_stdin(name: &str) -> bool {
    name.starts_with("sys.stdin") || name.starts_with("process.stdin")
}
