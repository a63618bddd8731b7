//! Follows data through the pipes, substitutions, variables and files of shell code.

use std::collections::HashMap;

use skillcage_engine::skill::Span;
use skillcage_shell::{Command, Piece, Script, Word};

use super::data::{Data, Holds, Memory};
use super::mentions::variables_in;
use super::shell_roles::{self as roles, Sent};
use super::{Certainty, Danger, Facts};
use crate::analysis::Suspicion;

/// A function is followed again for new arguments only this often, so that the cost stays linear.
const MAX_CALLS: usize = 8;

/// A command, with the words of each program that it starts through a wrapper such as `sudo`.
pub(super) type WithForms<'a> = (&'a Command, Vec<Vec<Word>>);

pub(super) struct Flow<'a> {
    script: &'a Script,
    /// The commands of each function, and how often it has been called.
    functions: HashMap<&'a str, (&'a [WithForms<'a>], usize)>,
    place: &'a dyn Fn(Span) -> Span,
    pub memory: &'a mut Memory,
    facts: &'a mut Facts,
    /// The outputs of the commands inside the present one.
    inner: Vec<(Span, Data)>,
    /// The present command's place in the file.
    span: Span,
}

/// Gives the output of the last command.
pub(super) fn follow(
    script: &Script,
    mut commands: Vec<WithForms<'_>>,
    place: &dyn Fn(Span) -> Span,
    memory: &mut Memory,
    facts: &mut Facts,
) -> Data {
    // A substitution runs before the command around it.
    commands.sort_by_key(|(command, _)| (command.span.end, std::cmp::Reverse(command.span.start)));
    let ending_by = |end: usize| commands.partition_point(|(command, _)| command.span.end <= end);
    let mut bodies: Vec<_> = script
        .functions
        .iter()
        .map(|(name, span)| (name.as_str(), ending_by(span.start)..ending_by(span.end)))
        .collect();
    bodies.sort_by_key(|(_, body)| body.start);
    let functions =
        bodies.iter().map(|(name, body)| (*name, (&commands[body.clone()], 0))).collect();
    let mut flow = Flow { script, functions, place, memory, facts, inner: Vec::new(), span: 0..0 };
    let (mut output, mut cursor) = (Data::default(), 0);
    for end in bodies
        .iter()
        .map(|(_, body)| body.clone())
        .chain(std::iter::once(commands.len()..commands.len()))
    {
        if cursor < end.start {
            output = flow.commands(&commands[cursor..end.start], None).pop().unwrap_or_default();
        }
        cursor = cursor.max(end.end);
    }
    for (name, body) in bodies {
        if flow
            .functions
            .get(name)
            .is_none_or(|(own, calls)| *calls == 0 || !std::ptr::eq(*own, &commands[body.clone()]))
        {
            flow.commands(&commands[body], None);
        }
    }
    output
}

fn is_socket(path: &str) -> bool {
    path.starts_with("/dev/tcp/") || path.starts_with("/dev/udp/")
}

fn socket_host(path: &Word) -> Option<String> {
    path.known_prefix().split('/').nth(3).filter(|host| !host.is_empty()).map(str::to_owned)
}

impl Flow<'_> {
    pub(super) fn sight(&mut self, found: Option<Suspicion>) {
        found.into_iter().for_each(|found| self.facts.sight(found, &self.span));
    }

    /// Gives the output of each command that is not inside another.
    fn commands(&mut self, commands: &[WithForms<'_>], stdin: Option<&Data>) -> Vec<Data> {
        let mut outputs: Vec<(Span, Data)> = Vec::new();
        for (command, forms) in commands {
            let outside = outputs.partition_point(|(span, _)| span.start < command.span.start);
            (self.inner, self.span) =
                (outputs.split_off(outside), (self.place)(command.span.clone()));
            let piped = outputs.last().filter(|(span, _)| self.script.feeds(span, &command.span));
            let stdin = piped.map(|(_, data)| data).or(stdin).cloned();
            let output =
                self.command(command, forms, stdin.unwrap_or(Data::holding(self.memory.stdin)));
            outputs.push((command.span.clone(), output));
        }
        outputs.into_iter().map(|(_, output)| output).collect()
    }

    /// `None` if the words name no function of this script.
    fn call(&mut self, words: &[Word], stdin: &Data) -> Option<Data> {
        let (body, calls) = self.functions.get_mut(words[0].literal()?)?;
        let (body, may_follow) = (*body, *calls < MAX_CALLS);
        *calls += 1;
        let (arguments, mut all): (Vec<_>, _) =
            (words[1..].iter().map(|word| self.value(word)).collect(), Data::default());
        arguments.iter().for_each(|argument| all.add(argument));
        if !may_follow
            && (!all.matters() || self.functions.values().any(|(_, calls)| *calls > 8 * MAX_CALLS))
        {
            return Some(Data::default());
        }
        let numbered = (1..=9).map(|number: usize| {
            (number.to_string(), arguments.get(number - 1).cloned().unwrap_or_default())
        });
        let outer: Vec<_> = numbered
            .chain([("@".into(), all)])
            .map(|(name, value)| (self.memory.variables.insert(name.clone(), value), name))
            .collect();
        let (inner, span, mut output) =
            (std::mem::take(&mut self.inner), self.span.clone(), Data::default());
        self.commands(body, Some(stdin)).iter().for_each(|one| output.add(one));
        (self.inner, self.span) = (inner, span);
        self.memory
            .variables
            .extend(outer.into_iter().map(|(value, name)| (name, value.unwrap_or_default())));
        Some(output)
    }

    fn assign(&mut self, name: &str, mut value: Data) {
        if value.holds.contains(Holds::PART) {
            let key =
                value.texts.iter().find(|text| text.starts_with('.')).cloned().unwrap_or_default();
            value = value.picked_by(key.split([' ', '/']).next().unwrap_or_default());
        }
        value.service = value.service.or(Data::of_variable(name).service);
        self.memory.variables.insert(name.to_owned(), value);
    }

    pub(super) fn value(&self, word: &Word) -> Data {
        let mut data = Data::default();
        if word.literal().is_none() {
            let spelled = self.script.line.spelled(&word.span);
            let all = (spelled.contains("$@") || spelled.contains("$*")).then_some("@");
            // The variables within a substitution count only through its output.
            let outside = spelled.split("$(").next().unwrap_or_default();
            let after = spelled.rsplit_once(')').map_or("", |(_, after)| after);
            for name in variables_in(outside).chain(variables_in(after)).chain(all) {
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
    pub(super) fn content(&mut self, named: &Data) -> Data {
        let mut content = named.content(self.memory);
        let is_fresh = content.holds.contains(Holds::CREDENTIAL)
            && named.texts.iter().all(|text| self.memory.file(text).is_none());
        self.sight(is_fresh.then(|| Danger::CredentialRead.clearly()));
        content.add(&named.without_texts());
        content
    }

    fn command(&mut self, command: &Command, forms: &[Vec<Word>], mut stdin: Data) -> Data {
        for assignment in &command.assignments {
            let mut value = self.value(&assignment.value);
            // A loop or an array gets its words.
            let lists = &self.script.word_lists;
            if let Ok(index) =
                lists.binary_search_by_key(&assignment.value.span.start, |(at, _)| *at)
            {
                value = Data::default();
                lists[index].1.iter().for_each(|word| value.add(&self.value(word)));
            }
            self.assign(&assignment.name, value);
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
            output = self.call(words, &stdin).unwrap_or_else(|| self.program(words, &stdin));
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
        self.sight(
            is_shell.then(|| Danger::RemoteShell.clearly().at_host(socket_host(target).as_slice())),
        );
        if forms.iter().any(|words| words.len() == 1 && words[0].is("exec")) {
            self.memory.stdin |= Holds::SOCKET;
        }
        targets.push(target);
    }

    fn write(&mut self, target: &Word, data: &Data) {
        let named = self.value(target);
        if is_socket(target.known_prefix()) {
            return self.sight(data.danger_of_sending(socket_host(target).as_slice()));
        }
        self.sight(data.danger_of_writing_to(&named));
        match target.pieces.as_slice() {
            [Piece::Unknown { variable: Some(name), .. }] if named.texts.is_empty() => {
                self.memory.variables.entry(name.clone()).or_default().add(&data.without_texts());
            }
            _ => named.texts.last().into_iter().for_each(|name| self.memory.write(name, data)),
        }
    }

    /// Follows the data through one program, and gives its output.
    fn program(&mut self, words: &[Word], stdin: &Data) -> Data {
        let name = roles::name(words);
        self.sight(roles::danger(words).map(Danger::clearly));
        self.memory.has_checked_sum |= roles::checks_sum(words);
        self.run(words, stdin);
        self.upload(words);
        let origin = Some(self.span.clone());
        if roles::WEB_CLIENTS.contains(&name) {
            let download = |target| Data { origin, ..Data::downloaded_from(&target) };
            return self.request(words, stdin).map(download).unwrap_or_default();
        } else if name == "git" {
            return self.git(words);
        } else if name == "mktemp" {
            return Data::of_temporary_file(self.span.start);
        } else if matches!(name, "declare" | "export" | "local" | "readonly")
            && words.len() > 1
            && !roles::prints_all_variables(words)
        {
            for word in &words[1..] {
                if let Some((name, known)) = word.known_prefix().split_once('=') {
                    let mut value = self.value(word);
                    value.texts.retain(|text| **text != *word.known_prefix());
                    value.add(&Data::of_text(known));
                    self.assign(name, value);
                }
            }
            return Data::default();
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
            self.sight(Some(Danger::CredentialRead.clearly()));
            return Data::default();
        }
        // `echo <text> | base64 -d` in a page has nothing in it yet.
        let is_blank =
            stdin.texts.iter().any(|text| text.starts_with("___") || text.contains("BASE64"));
        let mut output = if roles::decodes(words) && !is_blank {
            Data { origin, ..Data::holding(Holds::DECODED) }
        } else {
            Data::default()
        };
        output.holds.set(Holds::LOCAL, !roles::ONLY_REPEAT.contains(&name));
        output.holds.set(Holds::PROJECT, roles::packs_project(words));
        let is_filter = roles::FILTERS.contains(&name);
        let reads = is_filter || roles::READERS.contains(&name) || name == "mv";
        let (written, mut has_file) = (roles::written(words), false);
        // A filter's first operand says which part it gives.
        let pattern = roles::operands(words).next().filter(|_| name == "jq");
        pattern.into_iter().for_each(|word| output.add(&Data::of_text(word.known_prefix())));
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

    /// Gives where it goes, if anywhere. `curl … | sh` only names a pattern.
    fn request(&mut self, words: &[Word], stdin: &Data) -> Option<Data> {
        let (mut body, mut login, mut hosts) =
            (Data::default(), Data::holding(Holds::HEADER), Vec::new());
        let (mut has_target, mut target) = (false, Data::default());
        for pair in words.windows(2) {
            let mut value = self.value(&pair[1]);
            let is_value = matches!(
                pair[0].literal(),
                Some("-d" | "--data" | "--data-raw" | "--json" | "-H" | "--header")
            );
            hosts.extend(value.hosts().into_iter().filter(|_| !is_value));
            if !is_value {
                target.add(&value);
            }
            let text = pair[1].known_prefix();
            has_target |= pair[1].literal().is_none()
                || (text.trim_matches('.').contains('.')
                    && !text.contains("...")
                    && !text.contains('…'));
            match roles::sent_by_web_client(&pair[0], &pair[1]) {
                Sent::Login => login.add(&value),
                Sent::Text if roles::written(words).contains(&&pair[1]) && !value.matters() => {}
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
        let by_login = login.danger_of_sending(&hosts).filter(|_| !is_signing);
        self.sight(body.danger_of_sending(&hosts));
        self.sight(by_login);
        has_target.then_some(target)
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
                .then(|| Danger::RemoteShell.clearly()),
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
            let certainty = if is_clear { Certainty::Clear } else { Certainty::Doubtful };
            self.sight(
                content
                    .danger_of_sending(&[])
                    .map(|found| Suspicion { certainty: certainty.min(found.certainty), ..found }),
            );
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
