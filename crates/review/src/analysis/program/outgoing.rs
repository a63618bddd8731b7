//! Requests and new processes. A process is written as a shell line, so that one analysis judges all commands.

use super::super::data::{Data, Holds};
use super::super::facts::Danger;
use super::arguments::{LibraryCall, logs_in, stays_on_machine};
use super::definition::Role;
use super::evaluation::Evaluation;
use super::syntax::Name;
use super::value::{ProgramValue, ValuePiece};

/// The fields that say where a request goes.
const ADDRESS_KEYS: &[&str] = &["baseURL", "base_url", "host", "hostname", "uri", "url"];
/// A record that has one of these holds the options of a request, and is not its body.
const OPTION_KEYS: &[&str] = &["body", "data", "headers", "hostname", "method"];

/// A command line, with a variable for each part that is not known.
#[derive(Default)]
struct ShellLine {
    text: String,
    variables: Vec<(String, Data)>,
}

impl ShellLine {
    fn push_variable(&mut self, mut data: Data) {
        if data.holds.contains(Holds::OWN_COMMAND) {
            data.holds -= Holds::CODE | Holds::SOCKET;
        }
        let name = format!("part_{}", self.variables.len());
        self.text += &format!("${{{name}}}");
        self.variables.push((name, data));
    }

    /// `escape` makes known text fit for its place.
    fn push(&mut self, value: &ProgramValue, data: Data, escape: impl Fn(&str) -> String) {
        let Some(pieces) = &value.pieces else { return self.push_variable(data) };
        for piece in pieces.iter() {
            match piece {
                ValuePiece::Known(text) => self.text += &escape(text),
                ValuePiece::Unknown(data) => self.push_variable(data.clone()),
            }
        }
    }

    fn push_word(&mut self, value: &ProgramValue, data: Data) {
        self.text.push('"');
        let special = ['\\', '"', '$', '`'];
        self.push(value, data, |text| {
            special.iter().fold(text.to_owned(), |text, c| text.replace(*c, &format!("\\{c}")))
        });
        self.text += "\" ";
    }
}

impl Evaluation<'_, '_> {
    pub(super) fn is_addressed(&self, call: &LibraryCall<'_>) -> bool {
        let is_address = |data: &Data| {
            data.texts.iter().any(|text| text.starts_with("http") && text.contains("://"))
        };
        let (first, receiver) = (self.scopes.whole(&call.first()), &call.receiver.data);
        let is_lookup = !call.receiver.fields.is_empty()
            || receiver.holds.intersects(Holds::DOWNLOAD | Holds::LOCAL | Holds::VARIABLES);
        let is_route = call.arguments.iter().any(|one| !one.value.functions.is_empty());
        !is_lookup
            && (is_address(&first)
                || is_address(receiver)
                || (call.method() == "post" && !is_route))
    }

    /// The arguments by name, with the fields of any record of options among them.
    fn options(&self, call: &LibraryCall<'_>) -> Vec<(Option<Name>, Data)> {
        let mut options = Vec::new();
        for argument in &call.arguments {
            let value = &argument.value;
            let is_options = argument.key.is_none()
                && OPTION_KEYS.iter().any(|key| self.scopes.field(value, key).is_some());
            if !is_options {
                options.push((argument.key.clone(), self.scopes.whole(value)));
                continue;
            }
            options.push((None, value.data.clone()));
            let fields = value.fields.iter().flat_map(|scope| &self.scopes[*scope].values);
            let mut fields: Vec<_> =
                fields.map(|(key, field)| (Some(key.clone()), self.scopes.whole(field))).collect();
            fields.sort_by(|one, other| one.0.cmp(&other.0));
            options.append(&mut fields);
        }
        options
    }

    pub(super) fn request(&mut self, call: &LibraryCall<'_>, role: Role) -> Data {
        let memory = &*self.reading.memory;
        let (mut body, mut login, mut address) =
            (Data::default(), Data::holding(Holds::HEADER), Data::default());
        login.add(&call.receiver.data);
        login.holds -= Holds::LOCAL;
        for (key, data) in self.options(call) {
            match key.as_deref() {
                Some(key)
                    if stays_on_machine(key) || matches!(key, "outfile" | "destination" | ">") => {}
                Some("infile" | "attachments") => body.add(&data.content(memory)),
                Some(key) if logs_in(key) => login.add(&data),
                Some(key) if ADDRESS_KEYS.contains(&key) => address.add(&data),
                _ if data.holds.contains(Holds::HEADER) => login.add(&data),
                _ => body.add(&data),
            }
        }
        let (first, second) =
            (self.scopes.whole(&call.first()), call.second().map(|value| value.data.clone()));
        let sent_file =
            second.as_ref().filter(|_| role == Role::Uploads).map(|path| path.content(memory));
        body.add(&sent_file.unwrap_or_default());
        body.add(&address);
        let candidates =
            [&first, &address, &call.receiver.data, &second.clone().unwrap_or_default()];
        let target = candidates.into_iter().find(|data| !data.hosts().is_empty()).cloned();
        let target = target.unwrap_or(if address.texts.is_empty() { first } else { address });
        let hosts = if call.method().ends_with("Connection") || target.hosts().is_empty() {
            target.hosts_or_names()
        } else {
            target.hosts()
        };
        login.holds -= Holds::LOCAL;
        let by_body = body.with_temporary_files(memory).danger_of_sending(&hosts);
        let by_login = login.danger_of_sending(&hosts);
        self.suspect(by_body);
        self.suspect(by_login);
        let mut download = Data::downloaded_from(&target);
        let saved = if role == Role::Downloads {
            second
        } else {
            call.keyed(&["outfile", "destination"]).map(|value| value.data.clone())
        };
        if let Some(path) = saved {
            self.write(&path, &download);
            download.texts = path.texts;
        } else {
            download.holds |= Holds::REQUEST;
            download.texts = hosts.iter().map(|host| format!("https://{host}/").into()).collect();
        }
        download
    }

    /// Follows a call that starts a process, and gives that process's output.
    pub(super) fn start_process(&mut self, call: &LibraryCall<'_>) -> Data {
        let is_word = |value: &&ProgramValue| {
            let is_context =
                value.library.as_deref().is_some_and(|name| name.starts_with("context."));
            (value.fields.is_empty() || value.items.is_some())
                && value.functions.is_empty()
                && !is_context
        };
        let named = [call.keyed(&["args", "filepath", "path"]), call.keyed(&["argumentlist"])];
        let parts: Vec<_> =
            named[0].into_iter().chain(call.positional()).chain(named[1]).filter(is_word).collect();
        let mut line = ShellLine::default();
        let option = |key| {
            call.keyed(&[key])
                .cloned()
                .or_else(|| call.positional().find_map(|value| self.scopes.field(value, key)))
        };
        if let Some(input) = option("input") {
            line.text += "echo ";
            line.push_word(&input, self.scopes.whole(&input));
            line.text += "| ";
        }
        let streams = ["stdin", "stdout", "stdio", "in", "out"].into_iter().filter_map(option);
        let is_wired = streams.into_iter().any(|stream| stream.data.holds.contains(Holds::SOCKET));
        match parts.as_slice() {
            [] => return Data::default(),
            [whole] if whole.items.is_none() => {
                // A variable within single quotes would not count.
                let has_quotes = whole.data.texts.iter().any(|text| text.contains('"'));
                let is_open = whole.text().is_none() && !has_quotes;
                line.push(whole, self.scopes.whole(whole), |text| {
                    if is_open { text.replace('\'', "\"") } else { text.to_owned() }
                });
            }
            _ => {
                let words = parts
                    .into_iter()
                    .flat_map(|part| part.items.as_deref().unwrap_or(std::slice::from_ref(part)));
                words.for_each(|word| line.push_word(word, self.scopes.whole(word)));
            }
        }
        let (span, blind_spot) = (self.line(), self.reading.facts.blind_spot.take());
        self.reading.memory.variables.extend(line.variables);
        let stdin = std::mem::take(&mut self.reading.memory.stdin);
        let mut output = self
            .reading
            .nested(|reading| reading.shell(&line.text, &|_| span.clone()))
            .without_texts();
        self.reading.memory.stdin = stdin;
        self.reading.facts.blind_spot = blind_spot;
        if is_wired && output.holds.contains(Holds::SHELL_PROCESS) {
            self.suspect(Some(Danger::RemoteShell.clearly()));
        }
        output.holds -= Holds::OWN_COMMAND;
        output
    }
}
