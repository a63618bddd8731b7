//! `git-sign`: git starts this executable in the place of gpg or ssh-keygen. It hands the commit to
//! the engine, which has the user's own program sign it outside the sandbox.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use skillcage_base::{Places, expand_home, random_id};
use skillcage_git::{Config, Repository};
use tokio::net::UnixListener;

pub(crate) const SOCKET_VARIABLE: &str = "SKILLCAGE_SIGNER";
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
    let Some(socket) = is_asked.then(|| std::env::var_os(SOCKET_VARIABLE)).flatten() else {
        return;
    };
    let words: Vec<_> = std::env::args().skip(1).collect();
    // ssh-keygen signs a file, and gpg its input.
    let file = words.last().filter(|_| words[0] == "-Y");
    let sign = || -> io::Result<bool> {
        if !words.iter().any(|word| word == "sign" || word == "-bsau") {
            return Err(io::Error::other("signatures can be made here, and not verified"));
        }
        let mut engine = UnixStream::connect(socket)?;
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

/// The engine's end.
pub(crate) struct Signer {
    pub socket: PathBuf,
    listener: UnixListener,
    places: Places,
}

impl Signer {
    /// `places` has the environment for programs that run unconfined.
    pub(crate) fn open(temp: &Path, places: Places) -> io::Result<Self> {
        let socket = temp.join(&random_id()[..8]);
        Ok(Self { listener: UnixListener::bind(&socket)?, socket, places })
    }

    /// Never returns.
    pub(crate) async fn serve<T>(&self) -> T {
        while let Ok(client) =
            self.listener.accept().await.and_then(|(client, _)| client.into_std())
        {
            let places = self.places.clone();
            let _ = tokio::task::spawn_blocking(move || answer(&client, &places)).await;
        }
        std::future::pending().await
    }
}

impl Drop for Signer {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.socket);
    }
}

fn answer(client: &UnixStream, places: &Places) -> io::Result<()> {
    let mut object = Vec::new();
    client.set_nonblocking(false)?;
    client.take(MAX_OBJECT_BYTES + 1).read_to_end(&mut object)?;
    let signed = sign(&object, places).unwrap_or_else(|error| Signed {
        signature: None,
        messages: format!("skillcage: {error}\n"),
    });
    Ok(serde_json::to_writer(client, &signed)?)
}

fn sign(object: &[u8], places: &Places) -> io::Result<Signed> {
    let first_line =
        String::from_utf8_lossy(object.split(|&byte| byte == b'\n').next().unwrap_or_default());
    let id = first_line.strip_prefix("tree ").or(first_line.strip_prefix("object "));
    let text = String::from_utf8_lossy(object);
    let keys: Vec<_> = text
        .lines()
        .take_while(|line| !line.is_empty())
        .filter_map(|line| line.split(' ').next())
        .filter(|key| *key != "parent")
        .collect();
    let has_headers = keys.starts_with(&["tree", "author", "committer"])
        || keys == ["object", "type", "tag", "tagger"];
    if !has_headers
        || object.len() as u64 > MAX_OBJECT_BYTES
        || !id.is_some_and(|id| id.len() >= 40 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
    {
        return Err(io::Error::other("only commits and tags of up to 1 MiB are signed"));
    }
    let home = &places.home;
    let files = [
        places.directory("GIT_CONFIG_GLOBAL", ".gitconfig"),
        places.directory("XDG_CONFIG_HOME", ".config").join("git/config"),
    ];
    let users = Config::read(files, home).map_err(io::Error::other)?;
    let projects = Repository::at(&places.project)
        .and_then(|repository| repository.config(home).ok())
        .unwrap_or_default();
    let text = |one: &skillcage_git::Setting| String::from_utf8_lossy(&one.value).into_owned();
    let setting = |section, key| {
        projects.all(section, key).last().or(users.all(section, key).next()).map(text)
    };
    // A project's configuration may be its author's, so only the user's own names a program.
    let program = |usual: &str, formats: &[Option<&[u8]>]| {
        let named =
            users.all("gpg", "program").find(|one| formats.contains(&one.subsection.as_deref()));
        Command::new(named.map_or(usual.to_owned(), text))
    };
    let key = setting("user", "signingkey");
    let mut literal_key = tempfile::NamedTempFile::new()?;
    let mut command;
    if setting("gpg", "format").as_deref() == Some("ssh") {
        let key = key.ok_or(io::Error::other("git's user.signingKey is not set"))?;
        command = program("ssh-keygen", &[Some(b"ssh")]);
        command.args(["-Y", "sign", "-n", "git", "-f"]);
        match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(&key)) {
            Some(literal) => literal_key
                .write_all(literal.as_bytes())
                .map(|()| command.arg(literal_key.path()).arg("-U"))?,
            None => command.arg(expand_home(&key, home, home)),
        };
    } else {
        command = program("gpg", &[None, Some(b"openpgp")]);
        command
            .args(["--status-fd=2", "-bsau"])
            .arg(key.or(setting("user", "email")).unwrap_or_default());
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
