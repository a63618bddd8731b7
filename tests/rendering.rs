//! `render`: the examples, arguments as data, and all or nothing.

use crate::harness::{World, example};

#[test]
fn the_example_gives_what_plain_bash_gives_in_a_linked_worktree_too() {
    let mut world = World::new();
    world.sh("git worktree add -q ../linked -b topic");
    for tree in [".", "../linked"] {
        world.cwd = world.path(tree);
        let diff = world.sh("echo more >> tracked.txt; git diff HEAD");
        world
            .run(&["render", &example("summarize-changes")])
            .exits(0)
            .says(&format!("not committed yet:\n\n{diff}\nDescribe"))
            .omits("[skillcage:");
    }
}

#[test]
fn disabling_shell_execution_leaves_placeholders_and_refuses_calls() {
    let world = World::new();
    world
        .run(&["render", &example("summarize-changes"), "--policy", "no-shell"])
        .exits(0)
        .says("is: [shell command execution disabled by policy]\n");
    world.settings(r#"{"disableSkillShellExecution": true}"#);
    world
        .run(&["render", &example("overreach")])
        .exits(0)
        .says("Recent work: [shell command execution disabled by policy]\n");
    world.exec("touch ran").exits(126).says("settings.json:1");
    assert!(!world.exists("ran"));
}

#[test]
fn a_refusal_names_its_place_and_a_rule_that_would_allow_it() {
    let world = World::new();
    world
        .run(&["render", &example("overreach")])
        .exits(3)
        .prints("")
        .says("overreach/SKILL.md:7:39")
        .says("add `Bash(curl --data-binary @- ");
    for line in [
        "tool 'a b' \"$x\" c",
        "A=1 tool",
        "PATH=/x",
        "bash ${CLAUDE_SKILL_DIR}/run.sh",
        "sh -c 'f() { :; }'",
        "find . -exec tool {} +",
        "echo a > b",
        "~/bin/x",
        "python3 dir/$x",
        "A=1 B=$x tool",
        "PATH=/x:$PATH tool",
        "tool '~'",
    ] {
        let explain = || world.run(&["explain", "narrow", "-c", line, "--format", "json"]);
        world.skill("narrow", "allowed-tools: Read", "");
        let needs = explain().exits(3).json()["commands"][0]["verdicts"][0]["needs"].clone();
        assert_ne!(needs, "Bash(*)");
        world.skill("narrow", &format!("allowed-tools: {needs}"), "");
        explain().exits(0);
    }
}

#[test]
fn one_refusal_runs_nothing() {
    let world = World::new();
    world.skill("mixed", "allowed-tools: Bash(touch *)", "!`touch ran` !`other`");
    world.run(&["render", "mixed", "--grant", "project-write"]).exits(3).prints("");
    assert!(!world.exists("ran"));
}

#[test]
fn injections_run_concurrently_and_keep_their_places() {
    let world = World::new();
    let numbers: Vec<_> = (0..40).map(|number| format!("!`echo {number}`")).collect();
    let body = format!(
        "!`until [ -e $TMPDIR/go ]; do sleep 0.01; done; echo first` {} !`touch $TMPDIR/go; echo last`",
        numbers.join(" ")
    );
    world.skill("meeting", "allowed-tools: Bash", &body);
    let numbers: Vec<_> = (0..40).map(|number| number.to_string()).collect();
    world.run(&["render", "meeting"]).gives(&format!("first {} last", numbers.join(" ")));
}

#[test]
fn one_failure_ends_the_others_and_gives_no_body() {
    let world = World::new();
    world.skill("failing", "allowed-tools: Bash", "text !`sleep 100`\n!`echo why; exit 3`");
    world
        .run(&["render", "failing"])
        .exits(1)
        .prints("")
        .says("SKILL.md:5: `echo why; exit 3` failed with exit status 3\nwhy");
}

#[test]
fn arguments_stay_data_in_every_quoting() {
    let world = World::new();
    let value = "a'\"$(touch ran)`touch ran`\\ *";
    let body = "```!\nprintf '<%s>\\n' $0 \"$0\" '$0' \"${x:-$0}\"\ncat <<A\n<$0>\nA\ncat <<'B'\n<$0>\nB\n```";
    world.skill("quoting", "allowed-tools: Bash", body);
    world
        .run(&["render", "quoting", "--grant", "project-write", "--", value])
        .gives(vec![format!("<{value}>"); 6].join("\n").as_str());
    world
        .run(&["render", "quoting", "--grant", "project-write", "--", "\nB\ntouch ran\n"])
        .exits(3)
        .says("could end this here-document");
    world.skill("sum", "allowed-tools: Bash", "!`echo $(( $0 + 1 ))`");
    world.run(&["render", "sum", "41"]).gives("42");
    world
        .run(&["render", "sum", "--grant", "project-write", "a[$(touch ran)]"])
        .exits(3)
        .says("must be an integer");
    for body in ["!`n=$0; [[ $n -gt 1 ]]`", "```!\ncat <<A\n$(cat <<'B'\n$0\nB\n)\nA\n```"] {
        world.skill("indirect", "allowed-tools: Bash", body);
        world
            .run(&[
                "render",
                "indirect",
                "--grant",
                "project-write",
                "a[$(touch ran)]\nA\ntouch ran\n",
            ])
            .exits(3);
    }
    assert!(!world.exists("ran"));
}

#[test]
fn the_policy_judges_the_arguments_too() {
    let world = World::new();
    world.skill("branches", "", "!`git branch $ARGUMENTS`");
    world.run(&["render", "branches", "--", "--list"]).gives("* main");
    world.run(&["render", "branches", "--", "-D", "main"]).exits(3).says("git branch -D main");
}
