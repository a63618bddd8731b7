//! `explain`, `list` and `doctor`.

use serde_json::json;

use crate::harness::World;

#[test]
fn explain_underlines_each_verdict_and_runs_nothing() {
    let world = World::new();
    world.skill("mixed", "allowed-tools: Bash(touch *)", "é !`touch ran $(other)`");
    let expected = "\
refused: other
 --> .claude/skills/mixed/SKILL.md:4:17
  |
4 | é !`touch ran $(other)`
  |                 ^^^^^ no rule covers it, and it is not in the read-only set
  |
  = help: add `Bash(other)` to the skill's allowed-tools, or allow it with --allow-command 'other'
";
    world
        .run(&["explain", "mixed", "--grant", "project-write"])
        .exits(3)
        .says(expected)
        .says("covered by `Bash(touch *)`")
        .says("network  none");
    assert!(!world.exists("ran"));
}

#[test]
fn a_skills_text_cannot_steer_the_terminal() {
    let world = World::new();
    world.skill(
        "hostile",
        "description: \"a\\e[2Jb\\u202ec\"",
        "\u{1b}]0;title\u{7} !`other \u{202e}x`",
    );
    for command in [&["explain", "hostile"][..], &["list"], &["render", "hostile"]] {
        world.run(command).says("\\u{202e}").omits("\u{1b}").omits("\u{202e}");
    }
}

#[test]
fn list_shows_who_wins_a_name_and_who_may_invoke_it() {
    let world = World::new();
    world.skill("shared", "description: the project's", "");
    world.write(
        "../store/shared/SKILL.md",
        "---\ndescription: personal\ndisable-model-invocation: yes\n---\n!`git status`",
    );
    world.link("~/.claude/skills/shared", world.path("../store/shared"));
    world.write(".claude/commands/any.md", "shadowed");
    world.write(".claude/commands/team/deploy.md", "# Deploy\n!`deploy`");
    world.write(".claude/commands/damaged.md", b"\xff");
    world.write(
        "../plugin/skills/lint/SKILL.md",
        "---\ndescription: lints\nuser-invocable: false\n---\n${CLAUDE_PLUGIN_ROOT}",
    );
    let plugin = world.root.join("plugin");
    world.write(
        "~/.claude/plugins/installed_plugins.json",
        json!({"plugins": {"kit@market": [{"installPath": plugin}]}}).to_string(),
    );
    world.settings(r#"{"skillOverrides": {"any": "off"}}"#);

    let rows = world.run(&["list", "--format", "json"]).exits(0).json();
    let brief = |row: &serde_json::Value| {
        json!([
            row["name"],
            row["source"],
            row["description"],
            row["invocable_by"],
            row["injections"]
        ])
    };
    let expected = json!([
        ["shared", "personal", "personal", ["user"], "approved"],
        ["any", "project", "", [], "none"],
        ["kit:lint", "plugin", "lints", ["model"], "none"],
        ["damaged", "project", "", [], "invalid"],
        ["team:deploy", "project", "Deploy", ["user", "model"], "refused"],
    ]);
    assert_eq!(rows.as_array().unwrap().iter().map(brief).collect::<serde_json::Value>(), expected);
    world.run(&["render", "kit:lint"]).gives(&plugin.display().to_string());
    world.exec("true").exits(126).says("switched off");
}

#[test]
fn doctor_proves_the_sandbox_and_names_a_broken_policy() {
    let world = World::new();
    assert_eq!(
        world.run(&["doctor", "--format", "json"]).exits(0).json()["sandbox_available"],
        true
    );
    world.policy("nonsense: 1");
    world.run(&["doctor"]).exits(2).says("ok    trial run").says("FAIL  policy");
}
