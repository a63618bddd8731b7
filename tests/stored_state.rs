//! What is stored: damage, races, and the files of earlier releases.

use crate::harness::{CANARY, World};

const STATE: &str = "~/.local/state/skillcage";

#[test]
fn revoking_touches_only_what_is_named() {
    let mut world = World::new();
    for project in ["a", "b"] {
        world.write(&format!("~/work/{project}/.claude/skills/deploy/SKILL.md"), "x");
        world.write(&format!("~/work/{project}/.skillcage.yaml"), "version: 1\nallow: {env: [X]}");
        world.cwd = world.path(&format!("~/work/{project}"));
        world.sh("git init -q");
        world.run(&["approve", "deploy", "--yes"]).exits(0);
        world.run(&["trust", "--yes"]).exits(0);
    }
    world.run(&["approve", "--revoke", "deploy"]).exits(0);
    world.cwd = world.path("~/work");
    world.run(&["approve", "--revoke", "deploy"]).exits(2).says("work/a/");
    world.run(&["trust", "--revoke"]).exits(0);
    world.cwd = world.path("~/work/a");
    world.run(&["trust"]).says("nothing new");
    let lock = world.read("~/.config/skillcage/skillcage.lock");
    assert!(lock.contains("work/a/") && !lock.contains("work/b/"));
}

#[test]
fn approvals_at_the_same_time_keep_the_locks_trust() {
    let world = World::new();
    let names: Vec<_> = (0..8).map(|number| format!("k{number}")).collect();
    names.iter().for_each(|name| world.skill(name, "", ""));
    let approve = |name: &String| {
        world
            .skillcage(&["approve", name, "--project", "--yes"])
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut child in names.iter().map(approve).collect::<Vec<_>>() {
        assert!(child.wait().unwrap().success());
    }
    world.run(&["trust"]).says("nothing new");
    assert_eq!(world.read("skillcage.lock").matches("\"digest\"").count(), 8);
}

#[test]
fn a_damaged_log_locks_nobody_out() {
    let world = World::new();
    world.exec("true").exits(0);
    world.write(&format!("{STATE}/audit.head"), [0; 192]);
    world.exec("echo second").gives("second\n");
    world.sh(&format!("sed -i '1a garbage' {STATE}/audit.jsonl"));
    world.run(&["audit"]).exits(0).says("echo second").says("is not a record");
    world.run(&["audit", "verify"]).exits(1).says("skillcage audit reset");
    world.run(&["audit", "reset", "--yes"]).exits(0);
    world.run(&["audit", "verify"]).exits(0);
    assert!(world.sh(&format!("cat {STATE}/audit-until-*/audit.jsonl")).contains("echo second"));
}

#[test]
fn a_damaged_file_names_the_command_that_mends_it() {
    let world = World::new();
    world.write(".skillcage.yaml", "# nothing yet\n");
    for file in ["~/.config/skillcage/skillcage.lock", &format!("{STATE}/trusted.json")] {
        world.write(file, "");
        let message = world.exec("true").exits(125).stderr;
        world.sh(message.split('`').nth(1).unwrap());
        world.exec("true").gives("");
    }
    world.settings("{\n // mine\n}");
    world.exec("true").exits(125).says("settings.json:2: has a comment");
}

#[test]
fn uninstalling_needs_no_receipt() {
    let world = World::new();
    world.settings("{\"model\": \"m\"}");
    world.run(&["install", "claude-code", "--yes"]).exits(0);
    world.write(&format!("{STATE}/claude-code-install.json"), "");
    world.run(&["install", "claude-code", "--uninstall", "--yes"]).exits(0);
    assert_eq!(world.read("~/.claude/settings.json").replace([' ', '\n'], ""), "{\"model\":\"m\"}");
}

#[test]
fn the_files_of_release_68f1269_open_whole() {
    let world = World::new();
    let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-1");
    let stored = [
        ("skill.md", ".claude/skills/kit/SKILL.md"),
        ("bytecode.txt", ".claude/skills/kit/__pycache__/m.pyc"),
        ("project-lock.json", "skillcage.lock"),
        ("policy.yaml", ".skillcage.yaml"),
        ("baseline.json", ".skillcage-baseline.json"),
        ("trusted.json", &format!("{STATE}/trusted.json")),
        ("audit.jsonl", &format!("{STATE}/audit.jsonl")),
        ("audit.head", &format!("{STATE}/audit.head")),
    ];
    for (name, place) in stored {
        let text = std::fs::read_to_string(format!("{fixtures}/{name}")).unwrap();
        // Trust goes by absolute paths.
        world.write(
            place,
            if name == "trusted.json" {
                text.replace("/srv/project", world.project.to_str().unwrap())
            } else {
                text
            },
        );
    }
    world.write("~/by-lock", CANARY);
    world.write("~/by-policy", CANARY);
    world.run(&["exec", "kit", "-c", "cat ~/by-lock ~/by-policy"]).gives(&CANARY.repeat(2));
    world.run(&["audit", "verify"]).exits(0);
    world.run(&["audit"]).says("echo stored");
    world.run(&["check", ".claude/skills/kit"]).omits("blanket-grant").omits("lock-drift");
}

#[test]
fn a_plugins_manifest_and_programs_are_followed() {
    let world = World::new();
    let root = world.path("~/kit");
    world.write("~/kit/.claude-plugin/plugin.json", r#"{"name": "kit", "skills": "./extra/"}"#);
    world.write("~/kit/extra/go/SKILL.md", "---\nallowed-tools: Bash(kit-tool)\n---\n!`kit-tool`");
    world.write("~/kit/bin/kit-tool", "#!/bin/sh\necho ran\n");
    let registry = serde_json::json!({"plugins": {"kit@market": [{"installPath": root}]}});
    world.write("~/.claude/plugins/installed_plugins.json", registry.to_string());
    world.run(&["render", "kit:go"]).gives("ran");
    world.write("~/.claude/plugins/installed_plugins.json", "");
    world.write(".agents/skills/shared/SKILL.md", "found");
    world.run(&["render", "shared"]).gives("found");
}

#[test]
fn a_lock_may_be_larger_than_other_files() {
    let world = World::new();
    world.skill("first", "", "x");
    world.skill("second", "", "y");
    world.run(&["approve", "first", "--yes"]).exits(0);
    let path = "~/.config/skillcage/skillcage.lock";
    let lock = world.read(path);
    world.write(path, lock.clone() + &" ".repeat(5 << 20));
    world.run(&["approve", "second", "--yes"]).exits(0);
    assert!(world.read(path).contains("first") && world.read(path).contains("second"));
    world.write(path, lock + &" ".repeat(64 << 20));
    world.run(&["render", "first"]).fails().says("larger than the limit of 64 MiB");
}
