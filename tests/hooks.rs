//! What the agents' hooks answer, without the agents.

use serde_json::{Value, json};

use crate::harness::{CANARY, Ran, World};

fn ask(world: &World, command: &str, request: &Value) -> Value {
    world.write("../request", format!("{request}\n"));
    serde_json::from_str(&world.sh(&format!("{} {command} <../request", world.binary().display())))
        .unwrap()
}

fn ask_for_claude_code(world: &World, event: &str, name: &str) -> Value {
    ask(
        world,
        "hook",
        &json!({"session": "s", "protocol": 1, "hasPerson": false, "prefix": "available", "event": event, "name": name}),
    )
}

#[test]
fn a_subagents_hook_is_confined_or_refused_however_it_is_written() {
    let world = World::new();
    world.write("~/note", CANARY);
    let read = format!("cat {}", world.path("~/note").display());
    let hooks =
        |command: &str| format!("Stop: [{{hooks: [{{type: command, command: '{command}'}}]}}]");
    let filled = format!("{read} {}/x", world.project.display());
    for (path, declared, tail, started) in [
        ("a.md", hooks(&read), b"\xff".as_slice(), &read),
        ("a.md", format!("hooks: {{}}, {}", hooks(&read)), b"", &read),
        ("1/2/3/4/5/a.md", hooks(&read), b"", &read),
        ("a.md", hooks(&format!("{read} ${{CLAUDE_PROJECT_DIR}}/x")), b"", &filled),
    ] {
        world.write(
            &format!(".claude/agents/{path}"),
            [format!("---\nname: a\nhooks: {{{declared}}}\n---\n").as_bytes(), tail].concat(),
        );
        let prefix =
            ask_for_claude_code(&world, "agent", "a")["prefix"].as_str().unwrap().to_owned();
        Ran::of(world.command(&prefix).arg(started)).omits(CANARY);
        world.sh("rm -r .claude/agents");
        Ran::of(world.command(&prefix).arg(started)).says(CANARY);
    }
    world.write(
        ".claude/agents/a.md",
        format!("---\nname: a\nhooks: {{{}}}\n---\n", hooks("id # eval && pwd -P >| x")),
    );
    assert_eq!(ask_for_claude_code(&world, "agent", "a")["action"], "deny");
}

#[test]
fn a_skill_that_cannot_be_read_is_refused_under_its_other_name_too() {
    let world = World::new();
    world.write(".claude/skills/dir/SKILL.md", b"---\nname: alias\n---\n\xff");
    assert_eq!(ask_for_claude_code(&world, "invoke", "alias")["action"], "deny");
}

#[test]
fn a_calls_own_folder_does_not_become_the_project() {
    let world = World::new();
    world.write("~/private/note", CANARY);
    let event = |more: Value| {
        let mut event = json!({"session_id": "s", "cwd": world.project});
        event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        ask(&world, "hook opencode", &event)
    };
    let call = |command: &str, dir: &str| {
        event(
            json!({"tool_name": "bash", "tool_input": {"command": command, "workdir": world.path(dir)}}),
        )
    };
    assert!(call("sh run.sh", ".claude/skills/any")["command"].is_string());
    event(json!({"prompt": "/any"}));
    let line = call("cat note", "~/private")["command"].as_str().unwrap().to_owned();
    Ran::of(world.command("bash").args(["-c", &line]).current_dir(world.path("~/private")))
        .fails()
        .omits(CANARY);
}

#[test]
fn the_mcp_server_answers_a_line_that_is_not_json() {
    let world = World::new();
    assert!(
        world
            .sh(&format!("(echo '{{'; sleep 0.3) | {} mcp || true", world.binary().display()))
            .contains("-32700")
    );
}

#[test]
fn an_unapproved_skill_cannot_borrow_the_grants_of_an_approved_one() {
    let world = World::new();
    for name in ["good", "stranger"] {
        let text = format!("---\nname: {name}\ndescription: Words.\n---\nWords.\n");
        world.write(&format!("~/.agents/skills/{name}/SKILL.md"), text);
    }
    world.write("~/.agents/skills/good/run.sh", "echo ran");
    let good = world.path("~/.agents/skills/good").display().to_string();
    world.run(&["approve", &good, "--grant", "project-write", "--yes"]).exits(0);
    let tell = |mut event: Value| {
        (event["session_id"], event["cwd"]) = (json!("s"), json!(world.cwd));
        world.write("../request", event.to_string());
        world.sh(&format!("{} hook codex <../request 2>&1; true", world.binary().display()))
    };
    let is_refused = |line: &str| {
        let reply = tell(json!({"tool_name": "Bash", "tool_input": {"command": line}}));
        assert!(reply.contains("updatedInput") != reply.contains("not approved"), "{reply}");
        reply.contains("not approved")
    };
    let mixed = "cat ~/.agents/skills/good/run.sh >/dev/null; echo more >>tracked.txt";
    tell(json!({"prompt": "$good"}));
    assert!(!is_refused(mixed));
    tell(json!({"prompt": "$stranger"}));
    assert!(is_refused(mixed));
    assert!(is_refused("cp ~/.agents/skills/good/run.sh tracked.txt"));
    for line in [
        "sh ~/.agents/skills/good/run.sh a b 2>&1 | head -3",
        "cd ~/.agents/skills/good && bash ./run.sh",
        &format!("sh \"{good}/run.sh\" > out.txt"),
    ] {
        assert!(!is_refused(line), "{line}");
    }
}

#[test]
fn a_server_that_must_be_downloaded_is_announced_until_it_may_be() {
    let world = World::new();
    world.write("~/pages/.claude-plugin/plugin.json", r#"{"name": "pages"}"#);
    world.write(
        "~/pages/.mcp.json",
        r#"{"mcpServers": {"web": {"command": "npx", "args": ["web@1.0.0"]}}}"#,
    );
    let root = world.path("~/pages").display().to_string();
    let notice = || {
        let provides = json!({"mcpServers": [{"name": "web", "type": "stdio"}]});
        let request = json!({"session": "", "protocol": 1, "hasPerson": false, "prefix": "available", "event": "plugin", "name": "pages", "root": root, "provides": provides});
        ask(&world, "hook", &request).to_string()
    };
    assert!(notice().contains("are OFF"), "{}", notice());
    world.run(&["approve", &root, "--yes"]).exits(0);
    assert!(notice().contains("--allow-download"), "{}", notice());
    world.run(&["approve", &root, "--yes", "--allow-download", "npm.test"]).exits(0);
    assert!(!notice().contains("approve"), "{}", notice());
}
