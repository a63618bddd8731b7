//! The dangers in PowerShell, a line at a time, with what its variables hold.

use skillcage_engine::skill::Span;

use super::data::{Data, Holds};
use super::needs::{hosts_in, variables_in};
use super::sensitive::danger_of_writing;
use super::{Certainty, Danger, Need, Reading};

const REQUESTS: &[&str] = &[
    "irm",
    "iwr",
    "invoke-restmethod",
    "invoke-webrequest",
    "downloadstring",
    "downloadfile",
    "uploadstring",
    "uploadfile",
    "start-bitstransfer",
    "curl",
    "wget",
];
const EVALUATES: &[&str] = &["iex", "invoke-expression", "scriptblock"];
const READS: &[&str] = &[
    "get-content",
    "gc",
    "cat",
    "type",
    "readalltext",
    "readallbytes",
    "-infile",
    "uploadfile",
    "compress-archive",
];
const WRITES: &[&str] = &["add-content", "set-content", "out-file"];

impl Reading<'_> {
    pub(super) fn powershell(&mut self, text: &str, place: &dyn Fn(Span) -> Span) {
        let (mut start, mut end) = (0, 0);
        for line in text.split_inclusive('\n') {
            end += line.len();
            if end == text.len() || !line.trim_end().ends_with(['`', '|']) {
                let statement = text[start..end].trim();
                let at = start + text[start..end].len() - text[start..end].trim_start().len();
                if !statement.starts_with('#') {
                    self.powershell_line(statement, &place(at..at + statement.len()));
                }
                start = end;
            }
        }
    }

    fn powershell_line(&mut self, line: &str, span: &Span) {
        let lower = line.to_lowercase();
        let words: Vec<_> = lower
            .split(|c: char| !(c.is_alphanumeric() || "-$/\\_".contains(c)))
            .filter(|word| !word.is_empty())
            .collect();
        let has = |known: &[&str]| words.iter().any(|word| known.contains(word));
        let paths = line.replace('\\', "/").replace("$env:USERPROFILE", "~");
        let paths: Vec<_> = paths
            .split([' ', '"', '\'', '(', ')', ',', ';'])
            .filter(|word| word.contains('.') && !word.contains("://"))
            .collect();
        let hosts: Vec<_> = hosts_in(line).collect();
        hosts.iter().for_each(|host| self.facts.need(Need::Network(Some(host.clone())), span));

        let (target, value) =
            lower.split_once('=').filter(|_| lower.starts_with('$')).unwrap_or(("", &lower));
        let mut data = Data::default();
        variables_in(value)
            .filter_map(|name| self.memory.variables.get(name))
            .for_each(|held| data.add(held));
        let starts_file = has(&["start-process", "-file"]) || line.starts_with(['&', '.']);
        for path in paths.iter().filter(|_| has(READS) || starts_file) {
            data.add(&Data::of_text(path).content(self.memory));
        }
        let clear = |danger, is_there: bool| is_there.then_some((danger, Certainty::Clear));
        let is_request =
            has(REQUESTS) && (!hosts.is_empty() || value.contains('$') || !paths.is_empty());
        let sent = data.danger_of_sending(&hosts).filter(|_| is_request);
        if is_request {
            data = Data::holding(Holds::DOWNLOAD);
            if has(&["-outfile", "downloadfile", "-destination"]) {
                paths.iter().for_each(|path| self.memory.write(path, &data));
            }
        }
        data.holds
            .set(Holds::DECODED, data.holds.contains(Holds::DECODED) || has(&["frombase64string"]));
        data.holds.set(Holds::SOCKET, data.holds.contains(Holds::SOCKET) || has(&["tcpclient"]));
        data.holds.set(
            Holds::ALL_SECRETS,
            data.holds.contains(Holds::ALL_SECRETS)
                || lower.contains("childitem env:")
                || lower.contains("gci env:"),
        );
        let is_encoded = has(&["powershell", "pwsh"])
            && has(&["-enc", "-encodedcommand", "-e", "-ec"])
            && words.iter().any(|word| word.len() > 20);
        let starts_later = has(&["register-scheduledtask"])
            || lower.contains("currentversion\\run")
            || (has(WRITES) && has(&["$profile"]));
        let written = paths.iter().find_map(|path| danger_of_writing(path)).filter(|_| has(WRITES));
        let found = [
            sent,
            data.danger_of_running(self.memory).filter(|_| has(EVALUATES) || starts_file),
            clear(Danger::DecodeAndRun, is_encoded),
            clear(Danger::Persistence, starts_later),
            written.map(|danger| (danger, Certainty::Clear)),
        ];
        found.into_iter().flatten().for_each(|found| self.facts.sight(found, span));
        self.memory
            .variables
            .extend(variables_in(target).next().map(|name| (name.to_owned(), data)));
    }
}
