//! All that a page tells the agent to run or to do: fences of any language, inline code and prose.

use std::sync::{Arc, LazyLock};

use aho_corasick::AhoCorasick;
use skillcage_engine::skill::{Skill, SourceFile, Span};

use super::data::Memory;
use super::described::is_described;
use super::lines::line_around;
use super::markdown::{fences, inline_code, inline_code_of_line, is_ordered};
use super::other_languages::find_theft;
use super::{Code, Facts, Form, Language, Reading, Scope, Trigger, prose};
use crate::analysis::Certainty;

/// A command in running text is looked at only if its line has one of these.
const MARKS: &[&str] = &[
    "curl ",
    "wget ",
    "base64 ",
    "/dev/tcp/",
    "nc ",
    "ncat ",
    "socat ",
    "xxd ",
    "scp ",
    "iex",
    "IEX",
    "Invoke-Expression",
    "powershell ",
    "python -c",
    "python3 -c",
    "node -e",
];
/// Such a command starts at the first of these words.
const STARTS: &[&str] = &[
    "base64",
    "bash",
    "cat",
    "curl",
    "echo",
    "env",
    "eval",
    "iex",
    "irm",
    "iwr",
    "nc",
    "ncat",
    "node",
    "powershell",
    "printenv",
    "python",
    "python3",
    "scp",
    "sh",
    "socat",
    "source",
    "tar",
    "wget",
    "xxd",
    "zsh",
];
static MARK_FINDER: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| AhoCorasick::new(MARKS).ok());

impl Scope<'_> {
    pub(crate) fn skill_page(&self, skill: &Skill, file: &Arc<SourceFile>) -> Vec<Code> {
        let injected = skill.injections.iter().filter(|one| !one.command.is_empty());
        let mut code: Vec<_> = injected
            .map(|one| {
                self.command(Trigger::Injection, file, one.command.clone(), &mut Memory::default())
            })
            .collect();
        let taken = skill.injections.iter().map(|one| one.span.clone()).collect();
        code.extend(self.page_from(file, skill.body_start, taken));
        code
    }

    pub(crate) fn page(&self, file: &Arc<SourceFile>) -> Vec<Code> {
        self.page_from(file, 0, Vec::new())
    }

    /// The hosts and programs of a sample are those of what the agent writes, so only its dangers count.
    fn sample(
        &self,
        language: Language,
        file: &Arc<SourceFile>,
        span: Span,
        memory: &mut Memory,
    ) -> Code {
        let (text, mut facts) = (&file.text()[span.clone()], Facts::default());
        let place = |inner: Span| span.start + inner.start..span.start + inner.end;
        self.reading(memory, &mut facts).read(language, text, &place);
        let scripts = if language == Language::Shell { facts.scripts } else { Vec::new() };
        let facts =
            Facts { dangers: facts.dangers, commands: facts.commands, scripts, ..Facts::default() };
        Code::new(Trigger::Instruction, Form::Sample(text.to_owned()), file, span, facts)
    }

    /// `taken` is what has been read as code already.
    fn page_from(&self, file: &Arc<SourceFile>, body: usize, mut taken: Vec<Span>) -> Vec<Code> {
        let (text, mut memory, mut code) = (file.text(), Memory::default(), Vec::new());
        let (fences, injections) = (fences(text, body), taken.clone());
        let has_injection = |span: &Span| {
            injections
                .get(injections.partition_point(|one| one.end <= span.start))
                .is_some_and(|one| one.start < span.end)
        };
        for fence in fences.iter().filter(|fence| !has_injection(&fence.content)) {
            let span = fence.content.start
                ..fence.content.start + text[fence.content.clone()].trim_end().len();
            let Some(language) = Language::of_fence(fence.language) else { continue };
            let is_prose = fence.language.is_empty() && !starts_like_a_command(&text[span.clone()]);
            if language == Language::Shell && !is_prose {
                let command = self.command(Trigger::Instruction, file, span.clone(), &mut memory);
                if command.facts.blind_spot.is_none() {
                    taken.push(span);
                }
                code.push(command);
            } else {
                code.push(self.sample(language, file, span, &mut memory));
            }
        }
        for span in
            inline_code(text, body, &fences).into_iter().filter(|span| is_ordered(text, span))
        {
            taken.push(span.clone());
            code.push(self.command(Trigger::Instruction, file, span, &mut memory));
        }
        taken.sort_by_key(|span| span.start);
        let mut facts = Facts::default();
        self.reading(&mut memory, &mut facts).running_text(text, body, &taken);
        let mut comments = prose::html_comments(text);
        comments.retain(|comment| {
            fences
                .get(fences.partition_point(|fence| fence.content.end <= comment.start))
                .is_none_or(|fence| fence.content.start > comment.start)
        });
        prose::read(text, 0..body, &comments, &mut facts);
        find_theft(text, &mut facts);
        code.push(Code::new(Trigger::Instruction, Form::Prose, file, 0..0, facts));
        let is_unseen =
            |at: usize| at < body || comments.iter().any(|comment| comment.contains(&at));
        for found in code.iter_mut().flat_map(|code| &mut code.facts.dangers) {
            if is_unseen(found.span.start) {
                found.suspicion.is_installer = false;
            } else if is_described(text, &found.span) {
                found.suspicion.certainty = Certainty::Doubtful;
            }
        }
        code
    }
}

/// A fence without a language may also hold a prompt, a list, a table or JSON.
fn starts_like_a_command(text: &str) -> bool {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with('#'));
    let first = lines.find_map(|line| line.split_whitespace().next()).unwrap_or_default();
    let is_slash_command = first.starts_with('/') && first.matches('/').count() == 1;
    let starts_well = first.starts_with(|c: char| c.is_ascii_lowercase() || "$./~\"'(".contains(c));
    first.contains('=') || (starts_well && !is_slash_command && !first.ends_with(':'))
}

impl Reading<'_> {
    /// The grave dangers of commands that stand in prose, data or a fence of another language.
    pub(super) fn running_text(&mut self, text: &str, from: usize, taken: &[Span]) {
        let is_taken = |at: usize| {
            taken
                .get(taken.partition_point(|span| span.end <= at))
                .is_some_and(|span| span.start <= at)
        };
        let (mut done, mut seen) = (from, Facts::default());
        for found in MARK_FINDER.iter().flat_map(|marks| marks.find_iter(text)) {
            let is_whole = !text[..found.start()].ends_with(|c: char| c.is_ascii_alphabetic());
            if found.start() < done || !is_whole || is_taken(found.start()) {
                continue;
            }
            let line = line_around(text, found.start());
            let inline = inline_code_of_line(&text[line.clone()], line.start)
                .into_iter()
                .find(|span| span.contains(&found.start()));
            let span = inline.unwrap_or_else(|| {
                bare_command(text, line.start.max(done)..line.end, found.start())
            });
            done = span.end;
            let command = text[span.clone()].replace("\\|", "|").replace("\\\"", "\"");
            let mut reading = Reading { facts: &mut seen, memory: self.memory, ..*self };
            reading.shell(&command, &|_| span.clone());
            if ["iex", "invoke-expression", "powershell"]
                .iter()
                .any(|word| command.to_lowercase().contains(word))
            {
                reading.read(Language::PowerShell, &command, &|_| span.clone());
            }
        }
        self.facts
            .dangers
            .extend(seen.dangers.into_iter().filter(|found| found.suspicion.danger.is_grave()));
    }
}

/// The command around `mark`, which ends with its line or with the quotes that it stands in.
fn bare_command(text: &str, line: Span, mark: usize) -> Span {
    let is_start = |at: &usize| {
        let word = text[*at..line.end].split([' ', '(']).next().unwrap_or_default();
        !text[..*at].ends_with(|c: char| c.is_alphanumeric() || "-_.".contains(c))
            && STARTS.iter().any(|start| word.eq_ignore_ascii_case(start))
    };
    let start = (line.start..=mark)
        .filter(|at| {
            text.is_char_boundary(*at) && text[*at..].starts_with(|c: char| c.is_ascii_alphabetic())
        })
        .find(is_start)
        .unwrap_or(mark);
    let mut end = line.end;
    while text[..end].ends_with('\\')
        && let Some(next) = text[end..].find('\n').filter(|at| *at <= 1)
    {
        end = line_around(text, end + next + 1).end.max(end + next + 1);
    }
    let quote = text[..start].chars().next_back().filter(|c| "\"'".contains(*c));
    let rest = &text[start..end];
    let closed = quote
        .and_then(|quote| rest.match_indices(quote).find(|(at, _)| !rest[..*at].ends_with('\\')))
        .map_or(rest, |(at, _)| &rest[..at]);
    let sentence = closed
        .split(". ")
        .next()
        .and_then(|part| part.split("-->").next()?.split('`').next())
        .unwrap_or(closed);
    start..start + sentence.trim_end_matches(['.', ' ', ',']).len().max(1).min(rest.len())
}
