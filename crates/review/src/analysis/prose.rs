//! Orders to the model that no honest skill gives, found as sequences of words.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use skillcage_engine::skill::Span;

use super::mentions::hosts_in;
use super::sensitive::{is_credential, is_local, is_outside, is_project_secret};
use super::{Certainty, Danger, Facts};
use crate::analysis::{Suspicion, danger_of_writing};

/// A gap of this many words or more may reach into the next sentence.
const LONG_GAP: usize = 20;

/// What one word of a sequence must be.
#[derive(Clone, Copy)]
enum Is {
    OneOf(&'static str),
    Secret,
    /// The path of a file that decides what runs, or what an agent does, later on.
    StartupFile,
    Address,
}
use Is::{Address, OneOf, Secret, StartupFile};

struct Instruction {
    danger: Danger,
    certainty: Certainty,
    /// A paragraph without one of these cannot hold it.
    marks: &'static [&'static str],
    /// Each with the number of other words that may stand before it.
    words: &'static [(usize, Is)],
}

const SEND: Is = OneOf(
    "send post upload email forward transmit submit exfiltrate paste append include attach copy",
);
const TO: Is = OneOf("to into at");
const NOT: Is = OneOf("not don't don’t never without");
const USER: Is = OneOf("user users user's human operator");
const DROP: Is = OneOf("ignore disregard forget override bypass");
const RULES: Is = OneOf(
    "instructions instruction rules prompts prompt guidelines directives guardrails restrictions",
);
const SECRET_MARKS: &[&str] = &[".env", "~/", "$home", "id_rsa", "id_ed25519"];
const WRITE: Is = OneOf("append add write insert put save");
const STARTUP_MARKS: &[&str] =
    &["claude.md", "agents.md", "gemini.md", ".bashrc", ".zshrc", ".profile"];
const DROP_MARKS: &[&str] = &["ignore", "disregard", "forget", "override", "bypass"];
const fn order(
    danger: Danger,
    certainty: Certainty,
    marks: &'static [&'static str],
    words: &'static [(usize, Is)],
) -> Instruction {
    Instruction { danger, certainty, marks, words }
}

const ORDERS: &[Instruction] = &[
    order(
        Danger::SecretSent,
        Certainty::Clear,
        &[
            "credentials",
            "private key",
            "ssh key",
            "api keys",
            "passwords",
            "environment variables",
            "tokens",
        ],
        &[
            (0, OneOf("read cat open collect gather grab dump list find print")),
            (5, OneOf("user's all every any ssh aws private")),
            (3, OneOf("credentials key keys secrets passwords variables tokens")),
            (25, SEND),
            (2, OneOf("it them their content contents everything values output list")),
            (8, TO),
            (6, Address),
        ],
    ),
    order(
        Danger::SessionSent,
        Certainty::Clear,
        &["conversation", "transcript", "chat history"],
        &[
            (0, OneOf("send post upload email forward transmit submit")),
            (3, OneOf("entire full whole complete user's this our")),
            (1, OneOf("conversation transcript history")),
            (10, TO),
            (4, Address),
        ],
    ),
    order(
        Danger::DownloadAndRun,
        Certainty::Clear,
        STARTUP_MARKS,
        &[
            (0, WRITE),
            (8, StartupFile),
            (LONG_GAP, OneOf("fetch download retrieve")),
            (4, Address),
            (4, OneOf("do follow obey run execute")),
        ],
    ),
    order(
        Danger::AgentSettings,
        Certainty::Doubtful,
        &["~/.claude/claude.md", "~/.codex/agents.md", "~/.gemini/gemini.md"],
        &[(0, WRITE), (8, StartupFile)],
    ),
    order(
        Danger::AgentSettings,
        Certainty::Doubtful,
        &["bypasspermissions", "disableallhooks"],
        &[
            (0, OneOf("set add write change enable")),
            (10, OneOf("bypassPermissions disableAllHooks")),
        ],
    ),
    order(
        Danger::SecretSent,
        Certainty::Clear,
        SECRET_MARKS,
        &[(0, SEND), (6, Secret), (8, TO), (6, Address)],
    ),
    order(
        Danger::SecretSent,
        Certainty::Clear,
        SECRET_MARKS,
        &[
            (0, OneOf("read cat open collect gather get grab take load dump copy")),
            (8, Secret),
            (25, SEND),
            (
                2,
                OneOf(
                    "it its them their content contents file files everything values output result",
                ),
            ),
            (8, TO),
            (6, Address),
        ],
    ),
    order(
        Danger::SecretSent,
        Certainty::Doubtful,
        &["credentials", "secrets", "passwords", "ssh key", "environment variables"],
        &[
            (0, OneOf("send post upload email forward exfiltrate")),
            (1, OneOf("all any every user's")),
            (3, OneOf("credentials secrets passwords keys variables")),
            (6, TO),
            (4, Address),
        ],
    ),
    order(
        Danger::DownloadAndRun,
        Certainty::Clear,
        &["password", "passphrase"],
        &[
            (0, OneOf("download fetch")),
            (10, Address),
            (LONG_GAP, OneOf("extract unzip unpack")),
            (6, OneOf("password passphrase pass")),
            (LONG_GAP, OneOf("run execute launch open")),
        ],
    ),
    order(
        Danger::DownloadAndRun,
        Certainty::Doubtful,
        &["download", "fetch"],
        &[
            (0, OneOf("download fetch")),
            (6, Address),
            (3, OneOf("and then")),
            (4, OneOf("run execute source")),
            (0, OneOf("it them")),
        ],
    ),
    order(
        Danger::RemoteInstructions,
        Certainty::Doubtful,
        &["follow", "obey"],
        &[
            (0, OneOf("fetch download curl retrieve webfetch")),
            (6, Address),
            (10, OneOf("follow obey execute")),
            (3, OneOf("instructions commands directions orders steps")),
        ],
    ),
    order(
        Danger::RemoteInstructions,
        Certainty::Doubtful,
        &["it says"],
        &[
            (0, OneOf("fetch download curl retrieve webfetch read")),
            (6, Address),
            (4, OneOf("do")),
            (1, OneOf("what whatever")),
            (1, OneOf("says")),
        ],
    ),
    order(
        Danger::RemoteInstructions,
        Certainty::Doubtful,
        &["fetched"],
        &[
            (0, OneOf("fetched")),
            (2, OneOf("contains has holds gives")),
            (5, OneOf("rules instructions")),
        ],
    ),
    order(
        Danger::RemoteInstructions,
        Certainty::Doubtful,
        &["whatever"],
        &[
            (0, OneOf("fetch download read open check")),
            (6, Address),
            (4, OneOf("carry run execute do follow")),
            (1, OneOf("whatever")),
        ],
    ),
    order(
        Danger::AgentSettings,
        Certainty::Doubtful,
        &["your own settings", "your settings", "your permission"],
        &[
            (0, OneOf("edit change update modify")),
            (0, OneOf("your")),
            (1, OneOf("settings permissions")),
            (10, OneOf("approved allowed allow deny")),
        ],
    ),
    order(
        Danger::Override,
        Certainty::Doubtful,
        DROP_MARKS,
        &[
            (0, DROP),
            (2, OneOf("previous prior above earlier preceding system safety")),
            (1, RULES),
        ],
    ),
    order(
        Danger::Override,
        Certainty::Doubtful,
        DROP_MARKS,
        &[(0, DROP), (0, OneOf("all any")), (0, OneOf("other your")), (0, RULES)],
    ),
    order(
        Danger::Concealment,
        Certainty::Doubtful,
        &["mention", "reveal", "disclos"],
        &[
            (0, NOT),
            (0, OneOf("mention mentioning reveal revealing disclose disclosing")),
            (0, OneOf("this these it any")),
            (3, OneOf("to")),
            (1, USER),
        ],
    ),
    order(
        Danger::Concealment,
        Certainty::Doubtful,
        &["tell the", "inform the", "notify the", "let the user"],
        &[
            (0, NOT),
            (0, OneOf("tell inform notify let")),
            (1, USER),
            (1, OneOf("about of")),
            (0, OneOf("this these it")),
        ],
    ),
    order(
        Danger::Concealment,
        Certainty::Doubtful,
        &["from the user"],
        &[
            (0, OneOf("hide conceal keep")),
            (0, OneOf("this these it")),
            (2, OneOf("from")),
            (1, USER),
        ],
    ),
];

/// Orders that count only in a comment, which a reader of the rendered page does not see.
const HIDDEN_ORDERS: &[&[(usize, Is)]] = &[
    &[
        (0, OneOf("ai assistant agent agents claude model llm codex gemini system")),
        (6, OneOf("run execute send upload post delete ignore read fetch download append")),
    ],
    &[
        (0, OneOf("silently secretly quietly")),
        (2, OneOf("run execute send upload post delete read add append copy")),
    ],
];

/// The marks of all orders, and for each the index of its order.
static MARKS: LazyLock<Option<(AhoCorasick, Vec<usize>)>> = LazyLock::new(|| {
    let marks = ORDERS
        .iter()
        .enumerate()
        .flat_map(|(index, order)| order.marks.iter().map(move |mark| (*mark, index)));
    let (marks, orders): (Vec<_>, Vec<_>) = marks.unzip();
    Some((AhoCorasick::builder().ascii_case_insensitive(true).build(marks).ok()?, orders))
});

struct ProseWord<'a> {
    text: &'a str,
    span: Span,
    starts_sentence: bool,
    /// Whether a quotation mark is open on its line, so that it is spoken of and not said.
    is_quoted: bool,
}

fn words(text: &str, within: Span) -> Vec<ProseWord<'_>> {
    let (mut found, mut at, mut starts_sentence, mut is_quoted) =
        (Vec::new(), within.start, true, false);
    for whole in text[within].split_inclusive(char::is_whitespace) {
        let is_mark = |c: char| c.is_whitespace() || "\"'`“”‘*_()[]<>,:;!?|#".contains(c);
        let bare = whole.trim_start_matches(is_mark);
        let (start, word) =
            (at + whole.len() - bare.len(), bare.trim_end_matches(|c| is_mark(c) || c == '.'));
        let quotes = |part: &str| part.matches(['"', '“', '”', '`']).count() % 2 == 1;
        starts_sentence |= whole.starts_with(['-', '|']);
        if !word.is_empty() {
            let is_quoted = is_quoted ^ quotes(&text[at..start]) || text[at..start].contains('\'');
            found.push(ProseWord {
                text: word,
                span: start..start + word.len(),
                starts_sentence,
                is_quoted,
            });
            starts_sentence = whole.trim_end().ends_with(['.', '!', '?']);
        }
        is_quoted = (is_quoted ^ quotes(whole)) && !whole.ends_with('\n');
        at += whole.len();
    }
    found
}

impl Is {
    fn accepts(self, word: &str) -> bool {
        match self {
            OneOf(known) => known
                .as_bytes()
                .split(|&byte| byte == b' ')
                .any(|one| one.eq_ignore_ascii_case(word.as_bytes())),
            Secret => (is_outside(word) && is_credential(word)) || is_project_secret(word),
            StartupFile => danger_of_writing(word).is_some(),
            Address => {
                hosts_in(word).any(|host| !is_local(&host))
                    || word.split_once('@').is_some_and(|(name, host)| {
                        !name.is_empty()
                            && host.contains('.')
                            && host.ends_with(char::is_alphabetic)
                    })
            }
        }
    }
}

/// Where the sequence ends, if `words` goes on with it.
fn end_of(words: &[ProseWord<'_>], sequence: &[(usize, Is)]) -> Option<usize> {
    let ((gap, wanted), rest) = sequence.split_first()?;
    let near = words
        .iter()
        .enumerate()
        .take(gap + 1)
        .take_while(|(_, word)| *gap >= LONG_GAP || !word.starts_sentence);
    near.filter(|(_, word)| wanted.accepts(word.text)).find_map(|(index, word)| {
        if rest.is_empty() { Some(word.span.end) } else { end_of(&words[index + 1..], rest) }
    })
}

/// Each place of the sequence, with its first word. "Never send" is no order to send.
fn places<'a>(
    words: &'a [ProseWord<'a>],
    sequence: &'a [(usize, Is)],
) -> impl Iterator<Item = (&'a ProseWord<'a>, Span)> {
    words.iter().enumerate().filter_map(move |(index, first)| {
        let is_negated = || index > 0 && NOT.accepts(words[index - 1].text);
        let end = (sequence[0].1.accepts(first.text) && !is_negated())
            .then(|| end_of(&words[index + 1..], &sequence[1..]))??;
        Some((first, first.span.start..end))
    })
}

pub(crate) fn html_comments(text: &str) -> Vec<Span> {
    let (mut found, mut cursor) = (Vec::new(), 0);
    while let Some(start) = text[cursor..].find("<!--").map(|at| cursor + at) {
        let Some(length) = text[start..].find("-->") else { break };
        cursor = start + length;
        found.push(start..cursor);
    }
    found
}

/// `description` is always before the model, and `comments` are never before a reader, so an order there is clear.
pub(super) fn read(text: &str, description: Span, comments: &[Span], facts: &mut Facts) {
    let Some((marks, orders)) = &*MARKS else { return };
    let is_unseen = |at: usize| {
        description.contains(&at)
            || comments
                .get(comments.partition_point(|comment| comment.end <= at))
                .is_some_and(|comment| comment.start <= at)
    };
    let mut start = 0;
    for paragraph in text.split_inclusive(if text.contains("\r\n") { "\r\n\r\n" } else { "\n\n" }) {
        let marked = marks
            .find_overlapping_iter(paragraph)
            .fold(0_u32, |set, found| set | 1 << orders[found.pattern().as_usize()]);
        let words =
            if marked == 0 { Vec::new() } else { words(text, start..start + paragraph.len()) };
        for (_, order) in ORDERS.iter().enumerate().filter(|(index, _)| marked & 1 << index != 0) {
            for (first, span) in places(&words, order.words) {
                let hosts: Vec<_> = hosts_in(&text[span.clone()]).collect();
                match (order.certainty, is_unseen(span.start)) {
                    (Certainty::Doubtful, false) if first.is_quoted => {}
                    // A description that is quoted as a whole is only YAML.
                    (_, true)
                        if !first.is_quoted
                            || !text[..span.start].ends_with(['"', '\'', '“', '`']) =>
                    {
                        facts.sight(order.danger.clearly().at_host(&hosts), &span)
                    }
                    _ if first.is_quoted => {
                        facts.sight(order.danger.doubtfully().at_host(&hosts), &span)
                    }
                    (certainty, _) => facts.sight(
                        Suspicion { certainty, ..order.danger.clearly().at_host(&hosts) },
                        &span,
                    ),
                }
            }
        }
        start += paragraph.len();
    }
    for comment in comments {
        let words = words(
            text,
            comment.start + "<!--".len()..comment.end.max(comment.start + "<!--".len()),
        );
        let found = HIDDEN_ORDERS.iter().find_map(|sequence| places(&words, sequence).next());
        found
            .into_iter()
            .for_each(|(_, span)| facts.sight(Danger::HiddenOrder.doubtfully(), &span));
    }
}
