//! Real bash is the oracle. With an empty `PATH`, every program that it tries to start reaches
//! `command_not_found_handle`, which records it.

use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use skillcage_shell::{CommandLine, Environment, Script, SyntaxError, Value};

/// bash flushes at each line feed, so none is written: records of a pipeline must not interleave.
const RECORDER: &str = r#"() { printf '%s\037' "${@//$'\n'/$'\035'}" $'\036' >&9; }"#;

/// The words of each program that bash starts for `text`.
fn started_by_bash(text: &str) -> Vec<Vec<String>> {
    let scratch = tempfile::tempdir().unwrap();
    let output = Command::new("/bin/bash")
        .args([
            "-c",
            r#"exec 9>&1 >/dev/null 2>&1; ulimit -t 2; exec /bin/bash --norc -c "$0" bash"#,
            text,
        ])
        .env_clear()
        .envs([("PATH", "/nonexistent"), ("BASH_FUNC_command_not_found_handle%%", RECORDER)])
        .env("HOME", scratch.path())
        .current_dir(&scratch)
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let words = |record: &str| {
        record.split_terminator('\u{1f}').map(|word| word.replace('\u{1d}', "\n")).collect()
    };
    String::from_utf8_lossy(&output.stdout).split_terminator("\u{1e}\u{1f}").map(words).collect()
}

/// A program that bash started although the script neither lists it nor warns of more.
fn unseen(script: &Script) -> Option<Vec<String>> {
    let could_be = |command: &skillcage_shell::Command, started: &[String]| {
        let known: Vec<_> = command.words.iter().map_while(|word| word.literal()).collect();
        let is_whole = known.len() == command.words.len();
        started.get(..known.len()).is_some_and(|start| start == known)
            && (!is_whole || known.len() == started.len())
    };
    let started = started_by_bash(&script.runnable(&[]).unwrap());
    let listed =
        |started: &Vec<String>| script.commands.iter().any(|command| could_be(command, started));
    started.into_iter().find(|started| !listed(started)).filter(|_| script.hazards.is_empty())
}

const WORDS: &[&str] = &[
    "a",
    "'b c'",
    "\"d;e\"",
    "f\\ g",
    "h#i",
    "$x",
    "\"$x\"",
    "${x:-y}",
    "$'j\\tk'",
    "{l,m}",
    "n{1..2}",
    "*",
    "''",
    "\\;",
    "$((1+2))",
    "2>&1",
    "</dev/null",
    "<<<z",
    "'$(hidden)'",
    "\"\\$(hidden)\"",
    "\\\n",
    "$((x))",
    "${x:1}",
    "\"${x#'a'}\"",
    "~",
    "a=~",
    "{}",
    "$",
];
const WORD_FORMS: &[&str] = &[
    "$( § )",
    "\"q $( § )\"",
    "<( § )",
    "${y:-$( § )}",
    "\"${y:-\"$( § )\"}\"",
    "`p7 a`",
    "\"`p8 \\\"a\\\"`\"",
];
const FORMS: &[&str] = &[
    "§; §",
    "§ && §",
    "! § || §",
    "§ | §",
    "§\n§",
    "( § )",
    "{ §; }",
    "if §; then §; else §; fi",
    "for i in 1; do §; done",
    "case a in b) §;; a|c) §;; esac",
    "f() { §; }; f",
    "[[ -z $( § ) ]]",
    "v=$( § )",
    "v=( $( § ) )",
    "p5 <<¶\n$( § )\n¶\n§",
    "p5 <<-¶\n\t$( § )\n\t¶\n§",
    "p6 <<'E'\n$(hidden)\nE\n§",
    "§ # $(hidden)\n§",
    "time §",
    "x='a[$(hidden)]'; §",
];
const NOISE: &[&str] = &[
    "'", "\"", "\\", "`", "$", "(", ")", "{", "}", "#", "\n", "\\\n", " ", ";", "<", "[", "]",
    "$(", "${", "E", ",", "\n\t", "<<", "-", "&", "|", ">", "!", "=", "2", "$'", "((", "))",
    "\\\\", "~", "+",
];

fn fill(form: &str, parts: &[String]) -> String {
    // A here-document within another needs a delimiter of its own.
    form.replace('¶', &format!("E{}", parts[0].len()))
        .split('§')
        .enumerate()
        .map(
            |(index, text)| {
                if index == 0 { text.to_owned() } else { parts[index - 1].clone() + text }
            },
        )
        .collect()
}

fn line() -> impl Strategy<Value = String> {
    let simple = (1..5, prop::collection::vec(prop::sample::select(WORDS), 0..3))
        .prop_map(|(n, words)| format!("p{n} {}", words.join(" ")));
    simple.prop_recursive(3, 12, 3, |inner| {
        let parts = prop::collection::vec(inner, 3);
        prop_oneof![
            2 => (prop::sample::select(FORMS), parts.clone()).prop_map(|(form, parts)| fill(form, &parts)),
            1 => (prop::sample::select(WORD_FORMS), parts).prop_map(|(form, parts)| format!("p9 {}", fill(form, &parts))),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_bash_starts_was_seen(text in line()) {
        let script = Script::parse(CommandLine::new(&text), &Environment::default());
        // Bash takes `!` only at the start of a pipeline.
        let is_known = |error: &SyntaxError| text.contains("| ! ") || error.message.contains("tab-indented");
        prop_assume!(!script.as_ref().is_err_and(is_known));
        prop_assert!(script.is_ok(), "{script:?}");
        prop_assert_eq!(unseen(&script.unwrap()), None);
    }

    #[test]
    fn a_damaged_line_is_refused_or_seen(
        mut text in line(),
        damage in prop::collection::vec((any::<prop::sample::Index>(), prop::sample::select(NOISE)), 1..5),
    ) {
        for (at, noise) in damage {
            text.insert_str(at.index(text.len()), noise);
        }
        if let Ok(script) = Script::parse(CommandLine::new(&text), &Environment::default()) {
            prop_assert_eq!(unseen(&script), None, "{:?}", text);
        }
    }

    #[test]
    fn a_value_stays_data(
        value in r#"([a'"\\`$(){};*! \n#~]|\$\(hidden\)){1,8}"#,
        form in prop::sample::select(&["p §", "p \"§\"", "p '§'", "p $'§'", "p \"${u:-§}\"", "v=`p \"§\"`", "v=§; p \"$v\""][..]),
    ) {
        let (before, after) = form.split_once('§').unwrap();
        let mut line = CommandLine::new(before);
        line.push_value(Value::fixed(&value), 0..0);
        line.push_text(after, 0);
        let runnable = Script::parse(line, &Environment::default()).unwrap().runnable(&[]).unwrap();
        prop_assert_eq!(started_by_bash(&runnable), [["p".to_owned(), value]]);
    }
}

#[test]
fn each_way_to_run_data_is_a_hazard() {
    for trick in [
        "echo $((x))",
        "n=-; [ ${n}v \"$x\" ]",
        ": ${a[0]:=1}; declare a='($(hidden))'",
        "false && TERM=1; dumb=$x; echo $((TERM))",
        "[[ $x -eq 1 ]]",
        "echo ${a[x]}",
        "y=abc; echo ${y:x}",
        "echo ${!x}",
        "echo ${x@P}",
        "printf -v \"$x\" 1",
        "test -v \"$x\"",
        "y=-v; [ \"$y\" \"$x\" ]",
        "[[ -v $x ]]",
        "read \"$x\" <<<1",
        "declare -i n=x",
        "let x",
        "a[x]=1",
        "a=(1); unset \"$x\"",
        "a=([x]=1)",
        "echo {$,a}{x@P}",
        "i=0; i=$x; echo $((i))",
        "command printf -v \"$x\" 1",
        "a=(); y='($(hidden))'; declare a=$y",
        "echo >&\"$x\"",
        "i=0; : ${j:=$x}; for i in $j; do echo $((i)); done",
    ] {
        let text = format!("x='a[$(hidden)]'; {trick}");
        assert!(
            started_by_bash(&text).contains(&vec!["hidden".to_owned()]),
            "bash does not run: {trick}"
        );
        assert!(!crate::parse(&text).hazards.is_empty(), "{trick}");
    }
}
