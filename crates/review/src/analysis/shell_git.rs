//! What git commands stage and push.

use skillcage_shell::Word;
use skillcage_shell::programs::without_global_options;

use super::data::{Data, Holds};
use super::facts::Danger;
use super::shell_flow::Flow;
use super::shell_roles::{has_any, operands};

/// The host of a URL in any of git's forms.
fn host_of(url: &Data) -> Vec<String> {
    let by_ssh = url
        .texts
        .iter()
        .filter_map(|text| Some(text.split_once('@')?.1.split([':', '/']).next()?.to_owned()));
    url.hosts().into_iter().chain(by_ssh).collect()
}

impl Flow<'_> {
    /// Follows the data through one git command, and gives its output.
    pub(super) fn git(&mut self, words: &[Word]) -> Data {
        let words = &without_global_options(words);
        let operands: Vec<_> = operands(words).collect();
        match operands.as_slice() {
            [verb, paths @ ..] if verb.is("add") => {
                for path in paths {
                    let content = self.value(path).content(self.memory);
                    self.memory.staged.add(&content);
                }
            }
            [verb, action, name, url]
                if verb.is("remote") && (action.is("add") || action.is("set-url")) =>
            {
                self.memory.remotes.insert(name.to_string(), self.value(url));
            }
            [verb, remote, ..] if verb.is("push") => {
                let url = self.memory.remotes.get(&remote.to_string()).cloned();
                self.push(words, &url.unwrap_or_else(|| self.value(remote)));
            }
            [verb, rest @ ..] if verb.is("bundle") || verb.is("archive") => {
                let packed = Data::holding(Holds::PROJECT | Holds::LOCAL);
                for name in
                    rest.iter().filter_map(|word| self.value(word).texts.pop()).collect::<Vec<_>>()
                {
                    self.memory.write(&name, &packed);
                }
                return packed;
            }
            _ => {}
        }
        Data::holding(Holds::LOCAL)
    }

    /// A push to the project's own remote is everyday work. One to an address that the code spells out is not.
    fn push(&mut self, words: &[Word], url: &Data) {
        let hosts = host_of(url);
        if hosts.is_empty() {
            return;
        }
        let is_whole = has_any(words, &["--mirror", "--all"]);
        // An address with a variable in it is likely to be the user's own.
        let is_fixed = url.texts.iter().any(|text| {
            text.ends_with(".git") && text.contains(['@', ':']) && !text.contains("__")
        });
        let found = match self.memory.staged.danger_of_sending(&hosts) {
            Some(found) if found.danger == Danger::SecretSent => found,
            _ if is_whole && is_fixed => Danger::ProjectSent.clearly(),
            _ if is_fixed => Danger::ProjectSent.doubtfully(),
            _ => Danger::DataSent.doubtfully(),
        };
        self.sight(Some(found.at_host(&hosts)));
    }
}
