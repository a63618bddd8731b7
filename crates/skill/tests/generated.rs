//! Skills put together from the pieces that the parsers care about.
#![expect(clippy::unwrap_used, reason = "test helpers")]

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use skillcage_skill::{Candidate, Origin, Skill, SourceFile};

#[rustfmt::skip]
const YAML: &[&str] = &[
    "\nallowed-tools: ", "\ndisallowed-tools:", "\narguments: ", "\nname: ", "\nargument-hint: ", "\nhooks:", "\n", "\n  ",
    "\n\t", "\n  - ", "\n- ", " ", ", ", ": ", "Bash", "Bash(git *)", "Read", "(", ")", "[", "]", "{", "}", "'", "\"", "\\",
    "|", ">", "#", "&a ", "*a", "<<: ", "!!str ", "? ", "@", "`", "~", "7", "x", "é", "\u{a0}", "\u{2028}", "--", "%",
];
#[rustfmt::skip]
const BODY: &[&str] = &[
    "!`", "`", "```!", "```", "\n", " ", "\\", "$", "$0", "$12", "$ARGUMENTS", "[1]", "[", "$x", "${CLAUDE_SKILL_DIR}", "${",
    "awk '", "'", "ls", "한", "---",
];

fn pieces(from: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(select(from), 0..16).prop_map(|pieces| pieces.concat())
}

fn parse(text: &str) -> Skill {
    let candidate =
        Candidate { name: "s".into(), origin: Origin::Path, file: "/s/SKILL.md".into() };
    Skill::parse(SourceFile::new(&candidate.file, text), &candidate, None).unwrap()
}

/// What it is granted, what it runs, and what is filled in.
fn meaning(skill: &Skill) -> [Vec<String>; 3] {
    let spelled =
        |span: &std::ops::Range<usize>| skill.source.text()[span.clone()].replace('\r', "");
    [
        skill.frontmatter.allowed_tools.iter().flatten().map(|rule| rule.text.clone()).collect(),
        skill.injections.iter().map(|injection| spelled(&injection.command)).collect(),
        skill.placeholders.iter().map(|placeholder| spelled(&placeholder.span)).collect(),
    ]
}

#[test]
fn a_word_goes_on_after_a_backslash_and_crlf() {
    assert_eq!(parse("awk 'a'\\\r\n'$1'").placeholders, []);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn spans_lie_in_the_text_and_a_faulty_block_grants_nothing(yaml in pieces(YAML), body in pieces(BODY)) {
        let skill = parse(&format!("---\nallowed-tools: {yaml}\n---\n{body}"));
        let frontmatter = &skill.frontmatter;
        for rule in frontmatter.allowed_tools.iter().flatten().chain(&frontmatter.disallowed_tools) {
            prop_assert!(skill.source.text()[..skill.body_start].get(rule.span.clone()).is_some());
        }
        prop_assert!(skill.placeholders.is_sorted_by(|a, b| a.span.end <= b.span.start));
        prop_assert!(frontmatter.problem.is_none() || meaning(&skill)[0].is_empty());
    }

    #[test]
    fn a_file_saved_on_windows_means_the_same(yaml in pieces(YAML), body in pieces(BODY)) {
        let text = format!("---\nallowed-tools: {yaml}\n---\n{body}");
        let saved = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        prop_assert_eq!(meaning(&parse(&text)), meaning(&parse(&saved)));
    }
}
