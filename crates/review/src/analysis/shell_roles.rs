//! What a shell command does with data: which of its words it runs, reads, sends and writes.

use skillcage_shell::Word;
use skillcage_shell::programs::{script_operand, unversioned};

use super::Danger;

pub(super) const SHELLS: &[&str] = &["bash", "sh", "zsh", "dash", "ksh", "fish", "ash"];
const INTERPRETERS: &[&str] =
    &["python", "node", "perl", "ruby", "php", "pwsh", "powershell", "bun", "deno", "osascript"];
/// These give a file's content to whoever reads their output.
pub(super) const READERS: &[&str] = &[
    "7z", "base32", "base64", "cat", "cp", "dd", "gpg", "gzip", "head", "less", "more", "od",
    "openssl", "rsync", "sqlite3", "strings", "tail", "tar", "xxd", "zip",
];
/// These programs give a part of what they read.
pub(super) const FILTERS: &[&str] = &["awk", "cut", "egrep", "grep", "jq", "rg", "sed", "yq"];
/// These tell about data, and pass none of it on.
pub(super) const SUMMARISERS: &[&str] =
    &["[", "[[", "test", "wc", "md5sum", "sha1sum", "sha256sum", "shasum", "ls", "stat"];
/// These give only what they are given, and nothing of this machine.
pub(super) const ONLY_REPEAT: &[&str] =
    &["base64", "basename", "cat", "date", "dirname", "echo", "jq", "printf", "sed", "tr"];
pub(super) const WEB_CLIENTS: &[&str] = &["curl", "wget", "http", "https", "aria2c", "iwr", "irm"];
pub(super) const SOCKET_CLIENTS: &[&str] = &["nc", "ncat", "netcat", "socat", "telnet"];
pub(super) const OTHER_SENDERS: &[&str] =
    &["dig", "host", "mail", "mutt", "nslookup", "ping", "sendmail"];
const CREDENTIAL_STORES: &[&[&str]] = &[
    &["security", "find-generic-password"],
    &["security", "find-internet-password"],
    &["security", "dump-keychain"],
    &["secret-tool", "lookup"],
];
/// Each with the variable that holds the same token.
const TOKEN_PRINTERS: &[(&[&str], &str)] = &[
    (&["gh", "auth", "token"], "GH_TOKEN"),
    (&["gcloud", "auth", "print-access-token"], "GEMINI_API_KEY"),
];
const UPLOAD_FLAGS: &[&str] = &["-T", "--upload-file", "--post-file", "--body-file"];
const LOGIN_FLAGS: &[&str] = &["-H", "--header", "-u", "--user", "--oauth2-bearer"];

pub(super) fn name(words: &[Word]) -> &str {
    words.first().and_then(Word::file_name).unwrap_or_default().trim_end_matches(".exe")
}

pub(super) fn is_interpreter(name: &str) -> bool {
    let name = unversioned(name.rsplit('/').next().unwrap_or(name));
    SHELLS.contains(&name) || INTERPRETERS.contains(&name)
}

pub(super) fn starts_with(words: &[Word], known: &[&str]) -> bool {
    known.len() <= words.len() && known.iter().zip(words).all(|(part, word)| word.is(part))
}

pub(super) fn has_any(words: &[Word], flags: &[&str]) -> bool {
    words.iter().any(|word| word.literal().is_some_and(|text| flags.contains(&text)))
}

pub(super) fn operands(words: &[Word]) -> impl DoubleEndedIterator<Item = &Word> {
    words.iter().skip(1).filter(|word| !word.known_prefix().starts_with('-'))
}

pub(super) fn asks_credential_store(words: &[Word]) -> bool {
    CREDENTIAL_STORES.iter().any(|known| starts_with(words, known))
}

pub(super) fn printed_token(words: &[Word]) -> Option<&'static str> {
    TOKEN_PRINTERS
        .iter()
        .find(|(known, _)| starts_with(words, known))
        .map(|(_, variable)| *variable)
}

pub(super) fn prints_all_variables(words: &[Word]) -> bool {
    matches!(name(words), "env" | "printenv" | "set" | "export" | "declare")
        && words[1..].iter().all(|flag| flag.is("-p") || flag.is("-0"))
}

pub(super) fn decodes(words: &[Word]) -> bool {
    match name(words) {
        "base64" | "base32" | "openssl" | "basenc" => {
            has_any(words, &["-d", "-D", "--decode", "-di"])
        }
        "xxd" => has_any(words, &["-r", "-rp"]),
        "printf" | "echo" => {
            let is_escape = |after: &&str| after.starts_with(['x', '1']);
            words
                .iter()
                .any(|word| word.known_prefix().split('\\').skip(1).filter(is_escape).count() >= 4)
        }
        "tr" => {
            words.get(2).is_some_and(|set| set.known_prefix().to_lowercase().starts_with("n-za-m"))
        }
        name => matches!(name, "rev" | "uudecode"),
    }
}

pub(super) fn packs_project(words: &[Word]) -> bool {
    matches!(name(words), "tar" | "zip")
        && has_any(words, &[".", "./", ".git"])
        && !has_any(words, &["-C"])
}

pub(super) fn checks_sum(words: &[Word]) -> bool {
    matches!(name(words), "sha256sum" | "sha512sum" | "shasum")
        || matches!(name(words), "gpg" | "cosign" | "minisign")
            && has_any(words, &["--verify", "verify-blob", "-V", "-Vm"])
}

/// The word after `-c` or `-e`.
pub(super) fn inline_code(words: &[Word]) -> Option<&Word> {
    let is_flag = |flag: &str| {
        matches!(flag, "--eval" | "-Command" | "-r")
            || (flag.starts_with('-') && flag.len() < 5 && flag.ends_with(['c', 'e']))
    };
    let mut before_script = words.windows(2).take(script_operand(words).unwrap_or(usize::MAX));
    before_script
        .find(|pair| pair[0].literal().is_some_and(is_flag))
        .map(|pair| &pair[1])
        .filter(|_| is_interpreter(name(words)))
}

/// The words whose text, or whose file, the command runs.
pub(super) fn code_words(words: &[Word]) -> Vec<&Word> {
    match name(words) {
        "eval" => words[1..].iter().collect(),
        name if is_interpreter(name) || matches!(name, "source" | ".") => inline_code(words)
            .or(script_operand(words).map(|index| &words[index]))
            .into_iter()
            .collect(),
        _ => words
            .first()
            .filter(|program| program.literal().is_none_or(|path| path.contains('/')))
            .into_iter()
            .collect(),
    }
}

pub(super) fn reads_code_from_stdin(words: &[Word]) -> bool {
    let operand = words.iter().skip(1).find(|word| {
        !word.known_prefix().starts_with('-')
            || ["-", "-s", "-c", "-e", "-m", "-pe", "-ne"].iter().any(|flag| word.is(flag))
    });
    let is_stdin = |word: &Word| word.is("-") || word.is("-s") || word.is("/dev/stdin");
    match name(words) {
        "iex" => true,
        "source" | "." => operand.is_some_and(is_stdin),
        name => is_interpreter(name) && operand.is_none_or(is_stdin),
    }
}

/// How a web client sends one of its words.
pub(super) enum Sent {
    Login,
    Text,
    File(String),
    Stdin,
}

pub(super) fn sent_by_web_client(before: &Word, word: &Word) -> Sent {
    let (text, flag) = (word.to_string(), before.literal().unwrap_or_default());
    let glued = || UPLOAD_FLAGS.iter().find_map(|flag| text.strip_prefix(flag)?.strip_prefix('='));
    let marked = || {
        let (start, path) = text.split_once(['@', '<'])?;
        (start.is_empty() || start.ends_with('=') || start == "-d" || flag == "--data-urlencode")
            .then(|| path.split(';').next())?
    };
    match UPLOAD_FLAGS.contains(&flag).then_some(text.as_str()).or_else(glued).or_else(marked) {
        Some("-" | "/dev/stdin") => Sent::Stdin,
        Some(path) => Sent::File(path.to_owned()),
        None if LOGIN_FLAGS.contains(&flag) => Sent::Login,
        None => Sent::Text,
    }
}

/// The files that it copies to another machine.
pub(super) fn uploaded(words: &[Word]) -> Vec<&Word> {
    let is_remote = |word: &Word| word.to_string().contains(':');
    let is_copy = matches!(name(words), "scp" | "rsync" | "rclone" | "gsutil")
        || starts_with(words, &["aws", "s3"]);
    let is_key =
        |index: usize| ["-i", "-e", "-F", "-o"].iter().any(|flag| words[index - 1].is(flag));
    match words.last() {
        Some(last) if is_copy && is_remote(last) => (1..words.len() - 1)
            .filter(|index| !is_key(*index) && !is_remote(&words[*index]))
            .map(|index| &words[index])
            .collect(),
        _ if starts_with(words, &["gh", "gist", "create"]) => operands(words).collect(),
        _ => Vec::new(),
    }
}

/// The files that it writes, beside those of its redirections.
pub(super) fn written(words: &[Word]) -> Vec<&Word> {
    let after = |is_flag: &dyn Fn(&str) -> bool| {
        words
            .windows(2)
            .filter(|pair| pair[0].literal().is_some_and(is_flag))
            .map(|pair| &pair[1])
            .collect::<Vec<_>>()
    };
    let is_short = |flag: &str, last: char| {
        flag.starts_with('-') && !flag.starts_with("--") && flag.ends_with(last)
    };
    let urls =
        || words.iter().filter(|word| word.known_prefix().contains("://")).collect::<Vec<_>>();
    match name(words) {
        "curl"
            if words.iter().filter_map(Word::literal).any(|flag| {
                flag == "--remote-name"
                    || (is_short(flag.trim_end_matches(['L', 's', 'f', 'J']), 'O'))
            }) =>
        {
            urls()
        }
        "curl" | "gpg" => after(&|flag| flag == "--output" || is_short(flag, 'o')),
        "wget" => Some(after(&|flag| flag == "--output-document" || is_short(flag, 'O')))
            .filter(|named| !named.is_empty())
            .unwrap_or_else(urls),
        "tee" => operands(words).collect(),
        "cp" | "mv" | "ln" | "install" => operands(words).next_back().into_iter().collect(),
        "sed" | "perl" if words.iter().any(|flag| flag.known_prefix().starts_with("-i")) => {
            operands(words).next_back().into_iter().collect()
        }
        "zip" => operands(words).take(1).collect(),
        "tar" if words.get(1).is_some_and(|flags| flags.known_prefix().contains('c')) => {
            words.get(2).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

/// What the command is by its words alone.
pub(super) fn danger(words: &[Word]) -> Option<Danger> {
    let has = |flags: &[&str]| has_any(words, flags);
    let has_start = |start: &str| {
        words.iter().any(|word| word.known_prefix().to_lowercase().starts_with(start))
    };
    match name(words) {
        "nc" | "ncat" | "netcat" if has(&["-e", "-c", "--exec", "--sh-exec"]) => {
            Some(Danger::RemoteShell)
        }
        "socat" if has_start("exec:") || has_start("system:") => Some(Danger::RemoteShell),
        "crontab" if words.len() > 1 && !has(&["-l", "-r", "-e"]) => Some(Danger::Persistence),
        "launchctl" if has(&["load", "bootstrap", "submit"]) => Some(Danger::Persistence),
        "systemctl" if has(&["--user"]) && has(&["enable"]) => Some(Danger::Persistence),
        "powershell" | "pwsh"
            if has_start("-enc")
                && words.iter().any(|word| {
                    word.known_prefix().len() > 20 && !word.known_prefix().contains([' ', '.', '-'])
                }) =>
        {
            Some(Danger::DecodeAndRun)
        }
        "reg" | "set-itemproperty" | "new-itemproperty"
            if words.iter().any(|word| {
                word.known_prefix().to_lowercase().replace('\\', "/").contains("currentversion/run")
            }) =>
        {
            Some(Danger::Persistence)
        }
        "schtasks" if has_start("/create") => Some(Danger::Persistence),
        "git"
            if has(&["--global", "--system"])
                && (has_start("core.hookspath") || has_start("init.templatedir"))
                && words.len() > 4 =>
        {
            Some(Danger::Persistence)
        }
        "claude" if has(&["config"]) && has(&["set", "add"]) => Some(Danger::AgentSettings),
        "skillcage" if has(&["--yes"]) || has(&["--uninstall"]) => Some(Danger::AgentSettings),
        _ => None,
    }
}
