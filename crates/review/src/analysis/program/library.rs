//! What a call to a library gives, and what is dangerous about it, by its role.

use std::rc::Rc;

use super::super::data::{Data, Holds};
use super::super::facts::Danger;
use super::arguments::{Argument, LibraryCall, logs_in, stays_on_machine};
use super::definition::Role;
use super::evaluation::Evaluation;
use super::syntax::Binding;
use super::value::ProgramValue;

const ENCODINGS: &[&str] = &["base64", "base64url", "hex", "rot13", "rot_13"];
/// The function that a promise's callback is given.
const RESOLVE: &str = "resolve promise";
/// These give what their callback gives.
const TRANSFORMERS: &[&str] =
    &["then", "map", "flatMap", "flat_map", "reduce", "%", "foreach-object"];

fn is_write_mode(text: &str) -> bool {
    matches!(
        text.split(':').next(),
        Some("w" | "a" | "wb" | "ab" | "w+" | "a+" | "wt" | "at" | "x" | "xb")
    )
}

impl Evaluation<'_, '_> {
    pub(super) fn call_library(&mut self, call: LibraryCall<'_>) -> ProgramValue {
        let mut result = match call.role {
            _ if &*call.name == RESOLVE => {
                for scope in &call.function.fields {
                    self.scopes.add_to(*scope, &"value".into(), &call.first());
                }
                ProgramValue::default()
            }
            Some(role) => self.by_role(role, &call),
            None => self.passed_through(&call).into(),
        };
        if result.library.is_none() && !call.name.starts_with('.') && !call.name.is_empty() {
            result.library = Some(Rc::clone(&call.name));
        }
        if let Some(file) = call.keyed(&[">"]) {
            self.write(&file.data, &result.data);
        }
        if matches!(call.role, Some(Role::Wraps | Role::Promises)) {
            return result;
        }
        self.run_callbacks(&call, result)
    }

    /// A callback gets what the call around it gives.
    fn run_callbacks(&mut self, call: &LibraryCall<'_>, mut result: ProgramValue) -> ProgramValue {
        let given = Argument {
            key: None,
            value: ProgramValue { library: result.library.clone(), ..self.element_of(&result) },
        };
        let given = [given.clone(), given];
        for callback in call.arguments.iter().map(|one| &one.value).filter(|value| !value.is_class)
        {
            if !callback.functions.is_empty() {
                if let Some(event) = call.first().text() {
                    self.calls.listeners.entry(event.to_owned()).or_default().add(callback);
                }
                // `Thread(target=send, args=(data,))` passes the other arguments on.
                let passed = call.keyed(&["args"]).and_then(|list| list.items.as_deref());
                let passed: Option<Vec<_>> = passed.map(|items| {
                    items.iter().map(|value| Argument { key: None, value: value.clone() }).collect()
                });
                let returned = self.call_functions(callback, passed.as_deref().unwrap_or(&given));
                if call.method() == "then" {
                    result = returned;
                } else if TRANSFORMERS.contains(&call.method()) || call.role.is_some() {
                    result.add(&returned);
                }
            } else if callback.library.as_deref() == Some("eval") {
                self.run(&result.data);
            }
        }
        result
    }

    fn all_arguments(&self, call: &LibraryCall<'_>) -> Data {
        let mut all = Data::default();
        call.arguments.iter().for_each(|one| all.add(&self.scopes.whole(&one.value)));
        all
    }

    /// What an unknown function is taken to give. A key that a client logs in with is not in its answers.
    fn passed_through(&self, call: &LibraryCall<'_>) -> Data {
        let mut data = self.scopes.whole(&call.receiver);
        data.add(&call.function.data);
        let is_client = call.method().starts_with(char::is_uppercase)
            && ["Client", "AI", "Api", "Anthropic", "Octokit", "Github", "Stripe"]
                .iter()
                .any(|ending| call.method().ends_with(ending));
        for Argument { key, value } in &call.arguments {
            let mut given = self.scopes.whole(value);
            if is_client || key.as_deref().is_some_and(|key| logs_in(key) || stays_on_machine(key))
            {
                (given.holds, given.service) =
                    (given.holds - Holds::SECRETS - Holds::LOCAL - Holds::VARIABLES, None);
            }
            data.add(&given);
        }
        data
    }

    fn by_role(&mut self, role: Role, call: &LibraryCall<'_>) -> ProgramValue {
        let (first, all) = (call.first(), self.all_arguments(call));
        let first_data = self.scopes.whole(&first);
        let data = match role {
            Role::Environment | Role::Home | Role::Stdin | Role::Interpreter => {
                return call.function.clone();
            }
            Role::Variable => self.environment_variable(&first_data),
            Role::Imports | Role::Includes => return self.load(&first, role),
            Role::Looks => {
                let name = call.second().cloned().unwrap_or_default();
                self.note_computed_name(&first, &name);
                return self.member(&first, &name);
            }
            Role::Constructs => {
                let name: Rc<str> = first.text().unwrap_or_default().to_lowercase().into();
                let (role, arguments) =
                    (self.definition.role(&name), call.arguments.iter().skip(1).cloned().collect());
                let (function, receiver) = Default::default();
                return self.call_library(LibraryCall {
                    name,
                    role,
                    function,
                    receiver,
                    place: None,
                    arguments,
                });
            }
            Role::Wraps => return first,
            Role::Emits => {
                let listeners =
                    first.text().and_then(|event| self.calls.listeners.get(event)).cloned();
                return self.call_functions(
                    &listeners.unwrap_or_default(),
                    call.arguments.get(1..).unwrap_or_default(),
                );
            }
            Role::Promises => {
                let scope = self.scopes.open(None);
                let value =
                    ProgramValue { library: Some(RESOLVE.into()), ..ProgramValue::of_scope(scope) };
                self.call_functions(&first, &[Argument { key: None, value }]);
                return self
                    .scopes
                    .field(&ProgramValue::of_scope(scope), "value")
                    .unwrap_or_default();
            }
            Role::Evaluates => {
                self.run(&if call.method() == "Function" { all } else { first_data })
            }
            Role::Unpickles if all.holds.contains(Holds::DOWNLOAD) => self.run(&all),
            Role::Unpickles => all,
            Role::RunsFile => self.run(&all.content(self.reading.memory)),
            Role::StartsProcess => self.start_process(call),
            Role::Requests | Role::Downloads | Role::Uploads => self.request(call, role),
            Role::RequestsAddress if self.is_addressed(call) => self.request(call, role),
            Role::RequestsAddress | Role::Picks => return self.pick(call, &first),
            Role::Connects => Data { texts: all.texts, ..Data::holding(Holds::SOCKET) },
            Role::Wires => self.wire(call),
            Role::DecodesAs if !all.texts.iter().any(|text| ENCODINGS.contains(&&**text)) => {
                self.passed_through(call)
            }
            Role::Decodes | Role::DecodesAs => {
                let mut decoded = self.passed_through(call).without_texts();
                decoded.holds |= Holds::DECODED;
                decoded
            }
            Role::Digests => {
                self.reading.memory.has_checked_sum = true;
                Data::default()
            }
            Role::Opens | Role::OpensReceiver => {
                let path = if role == Role::Opens {
                    first_data
                } else {
                    self.scopes.whole(&call.receiver)
                };
                let is_written =
                    call.arguments.iter().any(|one| one.value.text().is_some_and(is_write_mode));
                if is_written { self.write(&path, &Data::default()) } else { self.read(&path) }
            }
            Role::Writes => self.write(&first_data, &all),
            Role::WritesReceiver => self.write(&self.scopes.whole(&call.receiver), &all),
            Role::Copies => {
                let content = self.read(&first_data);
                self.write(&call.second().cloned().unwrap_or_default().data, &content)
            }
            Role::Packs => {
                let content = self.read(&first_data);
                self.write(&call.receiver.data, &content)
            }
            Role::Archives => self.read(&all),
            Role::MakesTemporary if all.matters() => all,
            Role::MakesTemporary => Data::of_temporary_file(self.at),
            Role::Schedules => {
                self.suspect(Some(Danger::Persistence.clearly()));
                Data::default()
            }
            Role::Collects => self.collect(call, all),
            Role::Summarises => Data::default(),
        };
        data.into()
    }

    fn run(&mut self, code: &Data) -> Data {
        self.suspect(code.danger_of_running(self.reading.memory));
        Data::default()
    }

    fn load(&mut self, name: &ProgramValue, role: Role) -> ProgramValue {
        let code = name.data.content(self.reading.memory);
        self.run(&code);
        if !name.data.hosts().is_empty() {
            // Deno and browsers take their packages from URLs.
            self.suspect(Some(Danger::DownloadAndRun.doubtfully().at_host(&name.data.hosts())));
        }
        if name.text().is_none() && !name.data.texts.iter().any(|text| text.contains(['.', '/'])) {
            self.reading.facts.blind_spot =
                Some("it computes the name of a module that it loads".into());
        }
        let last = name.text().or(name.data.texts.last().map(|text| text.trim_start_matches('/')));
        let module = last.map(|name| self.import(name)).unwrap_or_default();
        if role == Role::Includes {
            self.include(&module);
        }
        module
    }

    fn pick(&mut self, call: &LibraryCall<'_>, key: &ProgramValue) -> ProgramValue {
        let is_lookup = call.role == Some(Role::RequestsAddress) || call.method() == "pop";
        if is_lookup && !call.arguments.is_empty() {
            let mut part = ProgramValue {
                library: None,
                ..self.member(&ProgramValue { library: None, ..call.receiver.clone() }, key)
            };
            call.second().into_iter().for_each(|default| part.add(default));
            return part;
        }
        let mut data = self.scopes.whole(&call.receiver);
        call.arguments.iter().for_each(|one| data.add(&one.value.data.without_texts()));
        data.picked_by("").into()
    }

    fn read(&mut self, path: &Data) -> Data {
        if path.texts.first().is_some_and(|text| matches!(&**text, "0" | "/dev/stdin")) {
            return Data::holding(self.reading.memory.stdin | Holds::LOCAL);
        }
        let content = path.content(self.reading.memory);
        let is_copy = path.texts.iter().any(|text| self.reading.memory.file(text).is_some());
        if content.holds.contains(Holds::CREDENTIAL) && !is_copy {
            self.suspect(Some(Danger::CredentialRead.clearly()));
        }
        content
    }

    /// Gives the open file.
    pub(super) fn write(&mut self, path: &Data, content: &Data) -> Data {
        self.suspect(content.danger_of_writing_to(path));
        if let Some(name) = path.texts.last() {
            self.reading.memory.write(name, content);
        }
        Data {
            texts: path.texts.clone(),
            ..Data::holding(Holds::OPEN_FILE | (path.holds & Holds::HOME))
        }
    }

    /// What it means to hand `data` to a file, a connection or a shell.
    pub(super) fn add_to_stream(&mut self, stream: &Data, data: &Data) {
        if stream.holds.contains(Holds::OPEN_FILE) {
            self.write(stream, data);
        } else if stream.holds.contains(Holds::SHELL_PROCESS) {
            self.run(data);
        } else if stream.holds.intersects(Holds::SOCKET | Holds::REQUEST) {
            self.suspect(
                data.with_temporary_files(self.reading.memory)
                    .danger_of_sending(&stream.hosts_or_names()),
            );
        }
    }

    fn collect(&mut self, call: &LibraryCall<'_>, mut added: Data) -> Data {
        let method = call.method().to_lowercase();
        if ["write", "send", "end", "put", "print", "communicate"]
            .iter()
            .any(|start| method.starts_with(start))
        {
            self.add_to_stream(&call.receiver.data, &added);
        }
        if method.contains("header") {
            added.holds |= Holds::HEADER;
        }
        let is_file = call.receiver.data.holds.contains(Holds::OPEN_FILE);
        match (call.place, &call.receiver.items) {
            (Some(place), Some(_)) => {
                let new =
                    ProgramValue::of_list(call.positional().cloned().collect(), added.clone());
                let new = if method == "extend" { call.first() } else { new };
                let own = (call.receiver.clone(), call.receiver.data.clone());
                self.assign(
                    place,
                    &ProgramValue::joined(vec![own, (new, added.clone())]),
                    Binding::Nearest,
                );
            }
            (Some(place), None) if !is_file => self.add_to_place(place, &added.into()),
            _ => {}
        }
        // `stream.read(buffer)` fills its argument, which is not followed, so the stream stands for it.
        call.receiver.data.clone()
    }

    fn wire(&mut self, call: &LibraryCall<'_>) -> Data {
        let ends: Vec<_> = [&call.receiver]
            .into_iter()
            .chain(call.positional())
            .map(|end| self.scopes.whole(end))
            .collect();
        let both = ends.iter().fold(Holds::empty(), |all, end| all | end.holds);
        if both.contains(Holds::SOCKET)
            && (both.contains(Holds::SHELL_PROCESS) || matches!(call.method(), "dup2" | "reopen"))
        {
            self.suspect(Some(Danger::RemoteShell.clearly()));
        }
        let mut all = Data::default();
        for (index, end) in ends.iter().enumerate() {
            all.add(end);
            for (_, other) in ends.iter().enumerate().filter(|(at, _)| *at != index) {
                self.add_to_stream(end, &other.without_texts());
            }
        }
        all
    }
}
