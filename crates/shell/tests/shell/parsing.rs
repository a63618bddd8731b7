use skillcage_shell::{CommandLine, Environment, Script};

use crate::parse;

fn commands(text: &str) -> Vec<String> {
    let script = parse(text);
    let with_words = script.commands.iter().filter(|command| !command.words.is_empty());
    with_words
        .map(|command| command.words.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
        .collect()
}

fn error(text: &str) -> String {
    Script::parse(CommandLine::new(text), &Environment::default()).unwrap_err().message
}

#[test]
fn finds_commands_at_every_depth() {
    assert_eq!(
        commands("a 'x; y' && b \"$(c `d`)\" | e <(f) # g"),
        ["a x; y", "b *", "c *", "d", "e *", "f"]
    );
    assert_eq!(commands("if a; then b; elif c; then d; else e; fi"), ["a", "b", "c", "d", "e"]);
    assert_eq!(commands("echo $(case x in x) a;; (y|z) b;; esac)"), ["echo *", "a", "b"]);
    assert_eq!(
        commands("x=${y:-$(a)}; [[ $(b) =~ ^(p|q)$ ]]; cat <<E\n$(c)\nE\nd"),
        ["a", "b", "cat", "c", "d"]
    );
    assert_eq!(
        commands("cat <<'E'\n$(no)\nE\nls s/{a,b}.rs ~/x @{u}..HEAD"),
        ["cat", "ls s/a.rs s/b.rs ~/x @{u}..HEAD"]
    );
}

#[test]
fn spans_point_at_nested_commands() {
    let text = "a \"$(b 1)\" `c \\$x`";
    let script = parse(text);
    let spelled: Vec<_> =
        script.commands.iter().map(|command| &text[script.line.origin(&command.span)]).collect();
    assert_eq!(spelled, [text, "b 1", "c \\$x"]);
}

#[test]
fn a_function_counts_only_where_it_is_sure_to_be_defined() {
    let calls = |text: &str| {
        parse(text)
            .commands
            .iter()
            .rfind(|command| command.words.first().is_some_and(|word| word.is("f")))
            .unwrap()
            .calls_function
    };
    assert!(calls("f() { :; }; echo $(f)"));
    for text in [
        "f; f() { :; }",
        "echo $((1/0)); f() { :; }\nf",
        "cat <<E; f() { :; }\n$(f)\nE",
        "false && f() { :; }; f",
        "(f() { :; }); f",
        "f() { :; } & f",
        "f() { :; }; unset -f f; f",
    ] {
        assert!(!calls(text), "{text}");
    }
}

#[test]
fn counting_is_no_hazard() {
    let script = parse(
        "i=0; while [ $i -lt 3 ] && [ \"$a\" = \"$b\" ]; do i=$((i+1)); done; for ((j=0; j<2; j++)); do :; done",
    );
    assert_eq!(script.hazards, []);
}

#[test]
fn a_here_document_cannot_respell_the_commands_in_it() {
    for text in [
        "cat <<E\n$(git 'pu\\\nsh')\nE",
        "cat <<E\n`git 'pu\\\nsh'`\nE",
        "cat <<-E\n$(cat <<'X'\n\tX\nhidden\nX\n)\nE",
    ] {
        assert!(error(text).contains("continued or tab-indented"), "{text}");
    }
    assert_eq!(parse("cat <<-E\n\t$(date) \\\n\tmore\n\tE").commands.len(), 2);
}

#[test]
fn a_separator_that_bash_may_drop_is_a_hazard() {
    assert_eq!(parse("echo $(cat <<E\nx\nE\nfind .; echo -delete)").hazards.len(), 1);
    assert_eq!(parse("a=$(b; cat <<E\nx; y\nE\n); c $(d; e)").hazards, []);
}

#[test]
fn a_redirection_cannot_be_split_over_lines() {
    for text in ["cat <<\\\n-E\n\tE\nhidden", "a 2\\\n>b", "a &\\\n>b"] {
        assert!(error(text).contains("line continuation"), "{text}");
    }
    assert_eq!(parse("a \\\n> \\\n b").commands.len(), 1);
}

#[test]
fn a_tilde_in_what_looks_like_an_assignment_is_not_literal() {
    for text in ["p a=~", "p a+=~", "p a=b:~"] {
        assert_eq!(parse(text).commands[0].words[1].literal(), None, "{text}");
    }
}

#[test]
fn errors_name_the_cause() {
    assert!(error("echo 'a").contains("never closed"));
    assert!(error("if a; then b").contains("expected `fi`"));
    assert!(error("echo a\u{1b}b").contains("control character"));
    assert!(error(&"$(".repeat(10_000)).contains("nests deeper"));
    assert!(error(&"case a in a) ".repeat(1000)).contains("nests deeper"));
    assert!(error(&"a ".repeat(40_000)).contains("64 KiB"));
}
