//! `git-sign`: git starts this executable in the place of gpg or ssh-keygen. It hands the commit to
//! the engine, which has the user's own program sign it outside the sandbox.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use skillcage_base::{Places, expand_home};
use skillcage_git::Repository;
use skillcage_sandbox::Service;

const MAX_OBJECT_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Signed {
    signature: Option<String>,
    /// git looks for gpg's status lines here.
    messages: String,
}

/// Does not return if git has started this process to sign.
pub(crate) fn run_if_asked() {
    let is_asked =
        std::env::args_os().nth(1).is_some_and(|first| first == "-Y" || first == "--status-fd=2");
    if !is_asked {
        return;
    }
    let words: Vec<_> = std::env::args().skip(1).collect();
    // ssh-keygen signs a file, and gpg its input.
    let file = words.last().filter(|_| words[0] == "-Y");
    let sign = || -> io::Result<bool> {
        if !words.iter().any(|word| word == "sign" || word == "-bsau") {
            return Err(io::Error::other("signatures can be made here, and not verified"));
        }
        let mut engine = Service::Signing.connect()?;
        match file {
            Some(file) => io::copy(&mut std::fs::File::open(file)?, &mut engine),
            None => io::copy(&mut io::stdin(), &mut engine),
        }?;
        engine.shutdown(Shutdown::Write)?;
        let Signed { signature, messages } = serde_json::from_reader(engine)?;
        io::stderr().write_all(messages.as_bytes())?;
        match (signature, file) {
            (None, _) => Ok(false),
            (Some(signature), Some(file)) => {
                std::fs::write(format!("{file}.sig"), signature).map(|()| true)
            }
            (Some(signature), None) => io::stdout().write_all(signature.as_bytes()).map(|()| true),
        }
    };
    std::process::exit(i32::from(
        !sign().inspect_err(|error| eprintln!("skillcage: {error}")).unwrap_or(false),
    ))
}

/// `places` has the environment for programs that run unconfined. `record` hears what is signed.
pub(crate) fn answer(
    client: &UnixStream,
    places: &Places,
    record: impl FnOnce(&str) -> io::Result<()>,
) -> io::Result<()> {
    let mut object = Vec::new();
    client.take(MAX_OBJECT_BYTES + 1).read_to_end(&mut object)?;
    let signed = check(&object, places)
        .and_then(|()| record(&String::from_utf8_lossy(&object)))
        .and_then(|()| sign(&object, places));
    let signed = signed.unwrap_or_else(|error| Signed {
        signature: None,
        messages: format!("skillcage: {error}\n"),
    });
    Ok(serde_json::to_writer(client, &signed)?)
}

/// Fails unless it is a commit or a tag that continues the project's history.
fn check(object: &[u8], places: &Places) -> io::Result<()> {
    let text = String::from_utf8_lossy(object);
    let headers: Vec<_> = text
        .lines()
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.split_once(' '))
        .collect();
    let values = |key: &'static str| {
        headers.iter().filter(move |(own, _)| *own == key).map(|(_, value)| *value)
    };
    let keys: Vec<_> = headers.iter().map(|(key, _)| *key).filter(|key| *key != "parent").collect();
    let is_commit = keys.starts_with(&["tree", "author", "committer"]);
    let is_id = |id: &str| id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !(is_commit || keys == ["object", "type", "tag", "tagger"])
        || object.len() as u64 > MAX_OBJECT_BYTES
        || !["tree", "object", "parent"].into_iter().flat_map(values).all(is_id)
    {
        return Err(io::Error::other("only commits and tags of up to 1 MiB are signed"));
    }
    let is_projects = Repository::at(&places.project).is_some_and(|repository| {
        let git = repository.git();
        let mut earlier = values("parent").chain(values("object")).peekable();
        // Without a parent it can only be the project's first commit, or take the place of that.
        let may_be_first = || {
            git.text(&["rev-list", "-1", "--min-parents=1", "--all"], "")
                .is_ok_and(|later| later.is_empty())
        };
        let has_tree = |tree| git.text(&["cat-file", "-e", tree], "").is_ok();
        (earlier.peek().is_some() || may_be_first())
            && earlier.all(|id| git.is_reached_by_a_ref(id))
            && values("tree").all(has_tree)
    });
    if is_projects {
        Ok(())
    } else {
        Err(io::Error::other("only commits and tags of this project's repository are signed"))
    }
}

/// The last value of a key, as the user's git finds it in the project. `flags` choose the files and the form.
fn setting(places: &Places, flags: &[&str], key: &str) -> Option<String> {
    let mut git = Command::new("git");
    git.args(["config", "--includes", "--null"]).args(flags).arg(key);
    let output = git.env_clear().envs(&places.env).current_dir(&places.project).output().ok()?;
    let found = String::from_utf8(output.stdout).ok()?;
    let last = found.strip_suffix('\0')?.rsplit('\0').next()?;
    Some(last.split_once('\n').map_or(last, |(_, value)| value).to_owned())
}

fn sign(object: &[u8], places: &Places) -> io::Result<Signed> {
    let home = &places.home;
    let of_git = |key| setting(places, &["--get"], key);
    // A project's configuration may be its author's, so only the user's own names a program.
    let program = |usual: &str, keys| {
        Command::new(setting(places, &["--global", "--get-regexp"], keys).unwrap_or(usual.into()))
    };
    let key = of_git("user.signingkey");
    let mut literal_key = tempfile::NamedTempFile::new()?;
    let mut command;
    if of_git("gpg.format").as_deref() == Some("ssh") {
        let key = key.ok_or(io::Error::other("git's user.signingKey is not set"))?;
        command = program("ssh-keygen", r"^gpg\.ssh\.program$");
        command.args(["-Y", "sign", "-n", "git", "-f"]);
        match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(&key)) {
            Some(literal) => literal_key
                .write_all(literal.as_bytes())
                .map(|()| command.arg(literal_key.path()).arg("-U"))?,
            None => command.arg(expand_home(&key, home, home)),
        };
    } else {
        command = program("gpg", r"^gpg\.(openpgp\.)?program$");
        command
            .args(["--status-fd=2", "-bsau"])
            .arg(key.or_else(|| of_git("user.email")).unwrap_or_default());
    }
    command.env_clear().envs(&places.env).current_dir(home);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    child.stdin.take().map(|mut stdin| stdin.write_all(object));
    let output = child.wait_with_output()?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ok(Signed {
        signature: output.status.success().then(|| text(&output.stdout)),
        messages: text(&output.stderr),
    })
}
