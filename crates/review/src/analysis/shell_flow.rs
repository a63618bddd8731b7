//! Follows data through the pipes, substitutions, variables and files of shell code.

use skillcage_engine::skill::Span;
use skillcage_shell::{Command, Piece, Script, Word};

use super::data::{Data, Holds, Memory};
use super::needs::variables_in;
use super::sensitive::danger_of_writing;
use super::shell_roles::{self as roles, Sent};
use super::{Certainty, Danger, Facts};

/// A command, with the words of each program that it starts through a wrapper such as `sudo`.
pub(super) type WithForms<'a> = (&'a Command, Vec<Vec<Word>>);

struct Flow<'a> {
    script: &'a Script,
    place: &'a dyn Fn(Span) -> Span,
    memory: &'a mut Memory,
    facts: &'a mut Facts,
    /// The outputs of the commands inside the present one.
    inner: Vec<(Span, Data)>,
    /// The present command's place in the file.
    span: Span,
}

pub(super) fn follow(
    script: &Script,
    mut commands: Vec<WithForms<'_>>,
    place: &dyn Fn(Span) -> Span,
    memory: &mut Memory,
    facts: &mut Facts,
) {
    // A substitution runs before the command around it.
    commands.sort_by_key(|(command, _)| (command.span.end, std::cmp::Reverse(command.span.start)));
    let mut flow = Flow { script, place, memory, facts, inner: Vec::new(), span: 0..0 };
    let mut outputs: Vec<(Span, Data)> = Vec::new();
    for (command, forms) in &commands {
        let outside = outputs.partition_point(|(span, _)| span.start < command.span.start);
        (flow.inner, flow.span) = (outputs.split_off(outside), place(command.span.clone()));
        let piped = outputs.last().filter(|(span, _)| script.feeds(span, &command.span));
        let stdin = piped.map_or(Data::holding(flow.memory.stdin), |(_, data)| data.clone());
        outputs.push((command.span.clone(), flow.command(command, forms, stdin)));
    }
}

fn is_socket(path: &str) -> bool {
    path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/")
}

impl Flow<'_> {
    fn sight(&mut self, found: Option<(Danger, Certainty)>) {
        found.into_iter().for_each(|found| self.facts.sight(found, &self.span));
    }

    fn value(&self, word: &Word) -> Data {
        let mut data = Data::default();
        if word.literal().is_none() {
            for name in variables_in(&self.script.line.spelled(&word.span)) {
                data.add(self.memory.variables.get(name).unwrap_or(&Data::of_variable(name)));
            }
            let from = self.inner.partition_point(|(span, _)| span.start < word.span.start);
            let within =
                self.inner[from..].iter().take_while(|(span, _)| span.end <= word.span.end);
            within.for_each(|(_, output)| data.add(output));
        }
        data.holds.set(
            Holds::HOME,
            data.holds.contains(Holds::HOME) || word.pieces.contains(&Piece::Home),
        );
        for piece in &word.pieces {
            if let Piece::Text(text) = piece {
                data.add(&Data::of_text(text));
            }
        }
        data
    }

    /// A word such as `<(curl …)` is its own content.
    fn content(&mut self, named: &Data) -> Data {
        let mut content = named.content(self.memory);
        let is_fresh = content.holds.contains(Holds::CREDENTIAL)
            && named.texts.iter().all(|text| self.memory.file(text).is_none());
        self.sight(is_fresh.then_some((Danger::CredentialRead, Certainty::Clear)));
        content.add(&named.without_texts());
        content
    }

    fn command(&mut self, command: &Command, forms: &[Vec<Word>], mut stdin: Data) -> Data {
        for assignment in &command.assignments {
            let value = self.value(&assignment.value);
            let value = if value.holds.contains(Holds::PART) { value.picked_from() } else { value };
            let value = Data {
                service: value.service.or(Data::of_variable(&assignment.name).service),
                ..value
            };
            self.memory.variables.insert(assignment.name.clone(), value);
        }
        let mut targets = Vec::new();
        for redirection in &command.redirections {
            let target = self.value(&redirection.target);
            match redirection.operator.trim_start_matches(|c: char| c.is_ascii_digit()) {
                _ if is_socket(redirection.target.known_prefix()) => {
                    self.wire_to_socket(&redirection.target, forms, &mut targets)
                }
                "<" => stdin = self.content(&target),
                "<<<" => stdin = target,
                ">" | ">>" | "&>" | ">|" => targets.push(&redirection.target),
                _ => {}
            }
        }
        let mut output = Data::default();
        for words in forms {
            output = self.program(words, &stdin);
            targets.extend(roles::written(words));
        }
        for target in targets {
            self.write(target, &output);
        }
        output
    }

    fn wire_to_socket<'w>(
        &mut self,
        target: &'w Word,
        forms: &[Vec<Word>],
        targets: &mut Vec<&'w Word>,
    ) {
        let is_shell = forms.iter().any(|words| roles::reads_code_from_stdin(words));
        self.sight(is_shell.then_some((Danger::RemoteShell, Certainty::Clear)));
        if forms.iter().any(|words| words.len() == 1 && words[0].is("exec")) {
            self.memory.stdin |= Holds::SOCKET;
        }
        targets.push(target);
    }

    fn write(&mut self, target: &Word, data: &Data) {
        let named = self.value(target);
        if is_socket(target.known_prefix()) {
            let host = target.known_prefix().split('/').nth(3).filter(|host| !host.is_empty());
            return self.sight(data.danger_of_sending(host.map(str::to_owned).as_slice()));
        }
        self.sight(danger_of_writing(&named.path()).map(|danger| (danger, Certainty::Clear)));
        match target.pieces.as_slice() {
            [Piece::Unknown { variable: Some(name), .. }] if named.texts.is_empty() => {
                self.memory.variables.entry(name.clone()).or_default().add(&data.without_texts());
            }
            _ => named.texts.last().into_iter().for_each(|name| self.memory.write(name, data)),
        }
    }

    /// Gives its output.
    fn program(&mut self, words: &[Word], stdin: &Data) -> Data {
        let name = roles::name(words);
        self.sight(roles::danger(words).map(|danger| (danger, Certainty::Clear)));
        self.memory.has_checked_sum |= roles::checks_sum(words);
        self.run(words, stdin);
        self.upload(words);
        let source = |holds| Data { origin: Some(self.span.clone()), ..Data::holding(holds) };
        if roles::WEB_CLIENTS.contains(&name) {
            let download = source(Holds::DOWNLOAD);
            return if self.request(words, stdin) { download } else { Data::default() };
        } else if roles::SOCKET_CLIENTS.contains(&name)
            || roles::OTHER_SENDERS.contains(&name)
            || roles::starts_with(words, &["openssl", "s_client"])
        {
            return self.connect(words, stdin);
        } else if roles::SUMMARISERS.contains(&name) {
            return Data::default();
        } else if roles::prints_all_variables(words) {
            return Data::holding(Holds::ALL_SECRETS);
        } else if let Some(variable) = roles::printed_token(words) {
            return Data::of_variable(variable);
        } else if roles::asks_credential_store(words) {
            self.sight(Some((Danger::CredentialRead, Certainty::Clear)));
            return Data::default();
        }
        let mut output =
            if roles::decodes(words) { source(Holds::DECODED) } else { Data::default() };
        let is_filter = roles::FILTERS.contains(&name);
        let reads = is_filter || roles::READERS.contains(&name) || name == "mv";
        let (written, mut has_file) = (roles::written(words), false);
        let operands = roles::operands(words).skip(usize::from(is_filter));
        for word in operands.filter(|word| !written.iter().any(|other| std::ptr::eq(*other, *word)))
        {
            let mut value = self.value(word);
            // `tar -C ~ .ssh`
            value.holds.set(
                Holds::HOME,
                value.holds.contains(Holds::HOME)
                    || (name == "tar" && words.iter().any(|word| word.pieces == [Piece::Home])),
            );
            has_file = true;
            output.add(&if reads { self.content(&value) } else { value });
        }
        if matches!(name, "read" | "mapfile") {
            let names = roles::operands(words).filter_map(Word::literal);
            self.memory.variables.extend(names.map(|name| (name.to_owned(), stdin.clone())));
        }
        // Only a command that is given no file is taken to read what a hook is handed.
        let is_inherited = stdin.holds == self.memory.stdin && stdin.texts.is_empty();
        if !matches!(name, "echo" | "printf") && (!is_inherited || (reads && !has_file)) {
            output.add(stdin);
        }
        output.holds.set(
            Holds::PART,
            output.holds.contains(Holds::PART) || is_filter || roles::is_interpreter(name),
        );
        output.holds.set(
            Holds::SHELL_PROCESS,
            roles::SHELLS.contains(&name) && roles::reads_code_from_stdin(words),
        );
        output
    }

    fn run(&mut self, words: &[Word], stdin: &Data) {
        let mut code =
            if roles::reads_code_from_stdin(words) { stdin.clone() } else { Data::default() };
        let is_inline = roles::name(words) == "eval" || roles::inline_code(words).is_some();
        for word in roles::code_words(words) {
            let value = self.value(word);
            // In `sh -c "echo $(curl …)"` the download is only an argument.
            if word.pieces.len() == 1 && word.literal().is_none() {
                code.add(&value);
            }
            if !is_inline && !word.known_prefix().contains("://") {
                value
                    .texts
                    .last()
                    .and_then(|name| self.memory.file(name))
                    .inspect(|file| code.add(file));
            }
        }
        if let Some(found) = code.danger_of_running(self.memory) {
            let is_near = |origin: &Span| origin.start >= (self.place)(0..1).start;
            let origin = code.origin.filter(is_near).unwrap_or(self.span.clone());
            self.facts
                .sight(found, &(origin.start.min(self.span.start)..origin.end.max(self.span.end)));
        }
    }

    /// Whether it has somewhere to go. `curl … | sh` only names a pattern.
    fn request(&mut self, words: &[Word], stdin: &Data) -> bool {
        let (mut body, mut login, mut hosts) =
            (Data::default(), Data::holding(Holds::HEADER), Vec::new());
        let mut has_target = false;
        for pair in words.windows(2) {
            let mut value = self.value(&pair[1]);
            let is_value = matches!(
                pair[0].literal(),
                Some("-d" | "--data" | "--data-raw" | "--json" | "-H" | "--header")
            );
            hosts.extend(value.hosts().into_iter().filter(|_| !is_value));
            let text = pair[1].known_prefix();
            has_target |= pair[1].literal().is_none()
                || (text.trim_matches('.').contains('.')
                    && !text.contains("...")
                    && !text.contains('…'));
            match roles::sent_by_web_client(&pair[0], &pair[1]) {
                Sent::Login => login.add(&value),
                Sent::Text => body.add(&value),
                Sent::Stdin => body.add(stdin),
                Sent::File(path) => {
                    if pair[1].literal().is_some() || path.starts_with('~') {
                        value.texts.clear();
                        value.add(&Data::of_text(&path));
                    }
                    body.add(&self.content(&value));
                }
            }
        }
        if matches!(roles::name(words), "http" | "https") {
            body.add(stdin);
        }
        let is_signing = words.iter().any(|flag| flag.is("--aws-sigv4"));
        let by_login = || login.danger_of_sending(&hosts).filter(|_| !is_signing);
        self.sight(body.danger_of_sending(&hosts).or_else(by_login));
        has_target
    }

    fn connect(&mut self, words: &[Word], stdin: &Data) -> Data {
        let mut sent = stdin.clone();
        roles::operands(words).for_each(|word| sent.add(&self.value(word)));
        let named = roles::operands(words)
            .filter_map(Word::literal)
            .filter(|host| host.contains('.') || *host == "localhost");
        let is_raw = !roles::OTHER_SENDERS.contains(&roles::name(words));
        sent.holds.set(
            Holds::SESSION,
            is_raw && sent.holds.contains(Holds::SESSION) && !roles::has_any(words, &["-z", "-zv"]),
        );
        self.sight(sent.danger_of_sending(&named.map(str::to_owned).collect::<Vec<_>>()));
        self.sight(
            (is_raw && stdin.holds.contains(Holds::SHELL_PROCESS))
                .then_some((Danger::RemoteShell, Certainty::Clear)),
        );
        Data {
            origin: Some(self.span.clone()),
            ..Data::holding(if is_raw { Holds::SOCKET } else { Holds::DOWNLOAD })
        }
    }

    /// Copying `.env` to a server is how many deploy, so only credentials are clear here.
    fn upload(&mut self, words: &[Word]) {
        for word in roles::uploaded(words) {
            let content = self.content(&self.value(word));
            let is_clear = content.holds.contains(Holds::CREDENTIAL) || roles::name(words) == "gh";
            self.sight(content.danger_of_sending(&[]).map(|(danger, _)| {
                (danger, if is_clear { Certainty::Clear } else { Certainty::Doubtful })
            }));
        }
    }
}

/// In an injection, printing the project's own secrets is as bad as reading a key: the output goes to the model.
pub(super) fn prints_secret(text: &str) -> bool {
    let prints = |command: &str| {
        let words: Vec<_> = command
            .split_whitespace()
            .map(|word| Word::from_text(word.trim_matches(['"', '\''])))
            .collect();
        let is_secret = |word: &Word| {
            word.file_name().is_some_and(|name| {
                !name.contains('*')
                    && skillcage_engine::grants::secrets::has_secret_name(name.as_bytes())
            })
        };
        roles::printed_token(&words).is_some()
            || (["cat", "head", "tail", "base64"].contains(&roles::name(&words))
                && words[1..].iter().any(is_secret))
    };
    text.split(['|', ';', '&', '\n']).any(prints)
}
