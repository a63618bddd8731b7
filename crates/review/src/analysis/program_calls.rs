//! What one call in Python or JavaScript gives, and what is dangerous about it.

use super::data::{Data, Holds, Memory};
use super::program_roles::{Role, is_write_mode};
use super::sensitive::danger_of_writing;
use super::shell_roles::{SHELLS, WEB_CLIENTS};
use super::{Certainty, Danger};

pub(super) struct Call<'a> {
    pub role: Role,
    pub callee: &'a str,
    pub at: usize,
    pub receiver: &'a Data,
    /// The first two that have no name, and their own literals.
    pub arguments: Vec<&'a Data>,
    pub literals: Vec<&'a [&'a str]>,
    /// All arguments together.
    pub all: Data,
}

/// Each with its offset.
#[derive(Default)]
pub(super) struct Findings {
    pub dangers: Vec<((Danger, Certainty), usize)>,
    pub shell_lines: Vec<(String, usize)>,
    pub is_incomplete: bool,
}

pub(super) struct Calls<'a> {
    pub memory: &'a mut Memory,
    pub found: Findings,
}

impl Call<'_> {
    fn argument(&self, index: usize) -> Data {
        self.arguments.get(index).map_or_else(Data::default, |data| (*data).clone())
    }

    /// `pathlib` has the path before the dot.
    fn has_path_as_receiver(&self) -> bool {
        ["_text", "_bytes"].iter().any(|ending| self.callee.ends_with(ending))
            || (self.callee.ends_with(".open") && !self.receiver.texts.is_empty())
    }

    fn path(&self) -> Data {
        match () {
            () if self.has_path_as_receiver() => self.receiver.clone(),
            () if self.callee.ends_with("make_archive") => self.all.clone(),
            () => self.argument(0),
        }
    }

    fn writes(&self) -> bool {
        self.role == Role::WritesFile || self.all.texts.iter().any(|text| is_write_mode(text))
    }

    fn program(&self) -> &str {
        let first = self.all.texts.first().and_then(|text| text.split_whitespace().next());
        first.and_then(|path| path.rsplit('/').next()).unwrap_or_default()
    }

    fn starts_shell(&self) -> bool {
        let only_shell = self
            .all
            .texts
            .iter()
            .flat_map(|text| text.split_whitespace())
            .skip(1)
            .all(|word| word.starts_with('-') && word != "-c");
        (SHELLS.contains(&self.program()) || self.program().starts_with("cmd")) && only_shell
    }
}

impl Calls<'_> {
    fn sight(&mut self, found: Option<(Danger, Certainty)>, at: usize) {
        self.found.dangers.extend(found.map(|found| (found, at)));
    }

    pub(super) fn run(&mut self, code: &Data, at: usize) {
        self.sight(code.danger_of_running(self.memory), at);
    }

    pub(super) fn judge(&mut self, call: &Call<'_>) {
        let clear = |danger| Some((danger, Certainty::Clear));
        match call.role {
            Role::Evaluates => {
                // A bare `exec` starts a shell in JavaScript.
                if !(call.callee == "exec" && call.argument(0).holds.contains(Holds::OWN_COMMAND)) {
                    self.run(&call.all, call.at);
                }
                if call.callee == "exec" {
                    self.add_shell_line(call);
                }
            }
            Role::StartsProcess => self.judge_process(call),
            Role::Requests | Role::Sends => {
                let mut places = call.argument(0);
                places.add(call.receiver);
                let hosts = Some(places.hosts())
                    .filter(|hosts| !hosts.is_empty())
                    .unwrap_or_else(|| call.all.hosts());
                self.sight(call.all.danger_of_sending(&hosts), call.at);
                if call.callee.ends_with("urlretrieve") {
                    self.write(&call.argument(1), &Data::holding(Holds::DOWNLOAD), call.at);
                }
            }
            Role::Wires => {
                let both = call.all.holds | call.receiver.holds;
                let is_shell = both.contains(Holds::SOCKET)
                    && (both.contains(Holds::SHELL_PROCESS) || call.callee.ends_with("dup2"));
                self.sight(clear(Danger::RemoteShell).filter(|_| is_shell), call.at);
                if call.all.holds.intersects(Holds::SOCKET | Holds::DOWNLOAD) {
                    self.sight(call.receiver.danger_of_sending(&call.all.hosts()), call.at);
                }
                self.write(&call.all, call.receiver, call.at);
            }
            Role::Opens | Role::WritesFile if call.writes() => {
                self.write(&call.path(), &call.all, call.at)
            }
            Role::Opens | Role::Copies => {
                let mut content = call.path().content(self.memory);
                self.sight(
                    clear(Danger::CredentialRead)
                        .filter(|_| content.holds.contains(Holds::CREDENTIAL)),
                    call.at,
                );
                if call.role == Role::Copies {
                    content.add(&call.path());
                    self.write(&call.argument(1), &content, call.at);
                }
            }
            Role::Collects if call.callee.ends_with("write") => {
                self.remember(call.receiver, &call.all)
            }
            Role::Other if matches!(call.callee, "import" | "require") => {
                let mut module = call.all.content(self.memory);
                module.holds.set(
                    Holds::DOWNLOAD,
                    module.holds.contains(Holds::DOWNLOAD) || !call.all.hosts().is_empty(),
                );
                self.run(&module, call.at);
            }
            _ => {}
        }
    }

    fn remember(&mut self, path: &Data, content: &Data) {
        let name = path.texts.iter().rfind(|text| !is_write_mode(text));
        name.into_iter().for_each(|name| self.memory.write(name, content));
    }

    fn write(&mut self, path: &Data, content: &Data, at: usize) {
        self.sight(danger_of_writing(&path.path()).map(|danger| (danger, Certainty::Clear)), at);
        self.remember(path, content);
    }

    fn judge_process(&mut self, call: &Call<'_>) {
        let mut command = call.argument(0);
        if call.starts_shell() {
            command.add(&call.all);
        } else if !command.holds.contains(Holds::OWN_COMMAND) {
            command.add(&call.argument(1));
        }
        if !call.argument(0).holds.contains(Holds::OWN_COMMAND)
            && !call.argument(1).holds.contains(Holds::OWN_COMMAND)
        {
            let files = command.content(self.memory);
            command.add(&files);
            self.run(&command, call.at);
        }
        if WEB_CLIENTS.contains(&call.program()) {
            self.sight(call.all.danger_of_sending(&call.all.hosts()), call.at);
        }
        self.add_shell_line(call);
    }

    fn add_shell_line(&mut self, call: &Call<'_>) {
        let line = match call.literals.as_slice() {
            [[line, rest @ ..], ..] if line.contains(' ') => {
                [*line].iter().chain(rest).copied().collect::<Vec<_>>().join("\"$_\"")
            }
            [[], ..] | [] => return,
            lists => shlex::try_join(lists.iter().copied().flatten().copied()).unwrap_or_default(),
        };
        self.found.shell_lines.push((line.replace("\\\"", "\"").replace("\\n", "\n"), call.at));
    }

    pub(super) fn result(&self, call: &Call<'_>) -> Data {
        let mut given = call.receiver.clone();
        given.add(&call.all);
        given.holds -= Holds::OWN_COMMAND;
        match call.role {
            Role::Requests => {
                Data { texts: call.argument(0).texts, ..Data::holding(Holds::DOWNLOAD) }
            }
            Role::Connects => Data::holding(Holds::SOCKET),
            Role::StartsProcess if call.starts_shell() => Data::holding(Holds::SHELL_PROCESS),
            Role::StartsProcess => match call.program() {
                "env" | "printenv"
                    if call.all.texts.len() == 1 && !call.all.texts[0].contains(' ') =>
                {
                    Data::holding(Holds::ALL_SECRETS)
                }
                "cat" => call
                    .all
                    .texts
                    .iter()
                    .map(|text| Data::of_text(text.trim_start_matches("cat ")).content(self.memory))
                    .find(Data::is_telling)
                    .unwrap_or_default(),
                program if WEB_CLIENTS.contains(&program) => Data::holding(Holds::DOWNLOAD),
                _ => Data::default(),
            },
            Role::Decodes => Data { holds: given.holds | Holds::DECODED, ..given.without_texts() },
            Role::Opens | Role::WritesFile if call.writes() => {
                let mut file = Data { texts: call.path().texts, ..Data::default() };
                file.add(&Data::of_text("w"));
                file
            }
            Role::Opens => call.path().content(self.memory),
            Role::Collects if call.callee.ends_with(".add") || call.callee.ends_with(".write") => {
                // An archive is given the names of files.
                given.add(&call.argument(0).content(self.memory));
                given
            }
            Role::Picks
                if call.receiver.holds.contains(Holds::ALL_SECRETS)
                    || call.callee.contains("env") =>
            {
                call.all.texts.first().map(|name| Data::of_variable(name)).unwrap_or_default()
            }
            Role::Picks => call.receiver.clone().picked_from(),
            Role::Summarises | Role::Evaluates | Role::Sends | Role::Wires => Data::default(),
            _ => given,
        }
    }
}
