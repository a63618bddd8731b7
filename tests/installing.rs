//! Connecting Claude Code, and the answers that its mod gets. `tests/agents` has the real client.

use serde_json::{Value, json};

use crate::harness::{CANARY, Ran, World};

const SETTINGS: &str = "~/.claude/settings.json";
const POLICY: &str = "~/.config/skillcage/policy.yaml";

/// Against a stand-in for the client, which only tells its version.
fn install(world: &World, version: &str, flags: &[&str]) -> Ran {
    world.write("client", format!("#!/bin/sh\necho '{version} (Claude Code)'\n"));
    world.run(&[&["install", "claude-code", "--yes", "--client", "./client"], flags].concat())
}

fn hook(world: &World, mut request: Value) -> Value {
    request["session"] = "s".into();
    request["protocol"] = 1.into();
    request["hasPerson"] = false.into();
    request["prefix"] = "available".into();
    request["plugins"] = json!([]);
    world.write("../request", request.to_string());
    let input = std::fs::File::open(world.path("../request")).unwrap();
    let ran = Ran::of(world.skillcage(&["hook"]).stdin(input));
    serde_json::from_str(ran.exits(0).stdout.lines().next().unwrap()).unwrap()
}

#[test]
fn uninstalling_gives_back_the_same_bytes() {
    let world = World::new();
    let (settings, policy) = (
        "\u{feff}{\"z\": 1,\r\n\t\"env\": {\"CLAUDE_CODE_PLUGIN_DIRS\": \"/other\"}}",
        "# Mine.\r\nversion: 1",
    );
    world.write(SETTINGS, settings);
    world.write(POLICY, policy);
    install(&world, "2.1.100", &[]).exits(2).says("claude update");
    install(&world, "2.2.0", &[]).exits(0);
    install(&world, "2.2.0", &[]).exits(0).says("already installed");
    assert!(world.read(SETTINGS).contains("/other:") && world.read(POLICY).contains("# Mine."));
    install(&world, "", &["--uninstall"]).exits(0);
    assert_eq!([world.read(SETTINGS), world.read(POLICY)], [settings, policy]);
}

#[test]
fn uninstalling_takes_the_alias_away() {
    let world = World::new();
    install(&world, "2.2.0", &[]).exits(0);
    world.write("~/dots/bashrc", "before\n\nalias claude='skillcage claude'\nafter\n");
    world.link("~/.bashrc", "dots/bashrc");
    install(&world, "", &["--uninstall"]).exits(0).says(".bashrc");
    assert_eq!(world.read("~/dots/bashrc"), "before\nafter\n");
}

#[test]
fn uninstalling_keeps_later_edits() {
    let world = World::new();
    install(&world, "2.2.0", &[]).exits(0).says("alias claude='skillcage claude'");
    assert!(world.read(SETTINGS).contains("Bash(skillcage apply *)"));
    world.write(SETTINGS, world.read(SETTINGS).replacen('{', r#"{"model": "m","#, 1));
    install(&world, "", &["--uninstall"]).exits(0);
    assert_eq!(world.read(SETTINGS), "{\n  \"model\": \"m\"\n}\n");
    assert!(!world.exists(POLICY));
}

#[test]
fn commands_that_were_off_stay_off_unless_asked() {
    let world = World::new();
    world.settings(r#"{"disableSkillShellExecution": true}"#);
    install(&world, "2.2.0", &[]).exits(2).says("--delegate");
    install(&world, "2.2.0", &["--delegate"]).exits(0);
    world.inject("echo ran").gives("ran");
}

#[test]
fn doctor_names_the_setting_that_undoes_it() {
    let world = World::new();
    install(&world, "2.2.0", &[]).exits(0);
    world.run(&["doctor"]).exits(0).says("protected;");
    for undoing in [
        r#"{"disableAllHooks": true}"#,
        r#"{"disableSkillShellExecution": false}"#,
        r#"{"env": {"XDG_CONFIG_HOME": "."}}"#,
    ] {
        world.write(".claude/settings.local.json", undoing);
        world.run(&["doctor"]).exits(1).says("settings.local.json sets");
    }
}

#[test]
fn each_call_is_denied_confined_prompted_or_left_alone() {
    let world = World::new();
    world.write("~/private", CANARY);
    world.write(".env", CANARY);
    world.settings(r#"{"permissions": {"deny": ["Bash(rm *)", "WebFetch(domain:closed.test)"], "allow": ["Bash(make *)"]}}"#);
    world.skill("s", "allowed-tools: Bash(git *) Bash(cat *) Read Grep Write WebFetch", "");
    hook(&world, json!({"event": "skill", "path": "s", "arguments": ""}));
    let action = |tool: &str, input: &Value| {
        hook(&world, json!({"event": "tool", "tool": tool, "input": input, "stage": "check"}))["action"].clone()
    };
    for (tool, key, value, expected) in [
        ("Bash", "command", "git log", "confine"),
        ("Bash", "command", "git log; rm x", "deny"),
        ("Bash", "command", "git push", "confine"),
        ("Bash", "command", "npm test", "confine"),
        ("Bash", "command", "git log | npm test", "confine"),
        ("Bash", "command", "[[ -f cat ]]", "confine"),
        ("WebFetch", "url", "https://closed.test./", "deny"),
        ("Bash", "command", "make all", "confine"),
        ("Monitor", "command", "git log", "ask"),
        ("Read", "file_path", "tracked.txt", "pass"),
        ("Read", "file_path", ".env", "ask"),
        ("Read", "file_path", "../home/private", "ask"),
        ("Grep", "path", ".", "pass"),
        ("Grep", "path", "/", "ask"),
        ("Write", "file_path", "new.txt", "pass"),
        ("Write", "file_path", ".git/hooks/pre-commit", "ask"),
        ("WebFetch", "url", "https://a.test/", "ask"),
        ("TodoWrite", "todos", "", "pass"),
    ] {
        assert_eq!(action(tool, &json!({key: value})), expected, "{tool} {value}");
    }
}

#[test]
fn output_mentions_no_file_and_hooks_need_approval() {
    let world = World::new();
    world.skill("s", "description: d", "@README !`echo '@a b@c @@ -1 @@ x'`");
    let text =
        hook(&world, json!({"event": "skill", "path": "s", "arguments": ""}))["text"].clone();
    assert!(text.as_str().unwrap().ends_with(r"@README \@a b@c @@ -1 @@ x"), "{text}");
    world.skill("s", "<<: {hooks: {Stop: []}}", "");
    assert_eq!(hook(&world, json!({"event": "invoke", "name": "s"}))["action"], "deny");
    world.skill("s", "hooks: {Stop: [{hooks: [{type: command, command: ls}]}]}", "");
    assert_eq!(hook(&world, json!({"event": "invoke", "name": "s"}))["action"], "deny");
    world.run(&["approve", "s", "--yes"]).exits(0);
    assert_eq!(hook(&world, json!({"event": "invoke", "name": "s"}))["action"], "expect");
}

#[test]
fn a_line_that_names_a_skills_file_is_confined_in_any_turn() {
    let world = World::new();
    world.skill("tool", "allowed-tools: Read", "");
    world.write(".claude/skills/tool/scripts/run.py", "print(1)");
    world.link("shortcut", ".claude/skills/tool/scripts");
    let dir = world.path(".claude/skills/tool").display().to_string();
    for (line, expected) in [
        ("python3 DIR/scripts/run.py", "confine"),
        ("python3 .claude/skills/tool/scripts/run.py && npm test", "confine"),
        ("cd .claude && cd skills && python3 tool/scripts/run.py", "confine"),
        ("D='DIR'; python3 $D/scripts/run.py", "confine"),
        ("python3 .claude/skills/t*/scripts/run.py", "confine"),
        ("python3 shortcut/run.py", "confine"),
        ("mkdir .claude/skills/new", "pass"),
        ("npm test", "pass"),
    ] {
        let input = json!({"command": line.replace("DIR", &dir)});
        let request = json!({"event": "tool", "tool": "Bash", "input": input, "stage": "check"});
        assert_eq!(hook(&world, request)["action"], expected, "{line}");
    }
}
