//! What two commands both know, they know alike: git's configuration, a bundle's files, credentials,
//! dangerous settings, limits and digests.

use crate::harness::World;

const HIDDEN_TEXT: &str = "Hello\u{e0041}\u{e0042}\n";

#[test]
fn a_hooks_folder_is_protected_however_git_learns_of_it() {
    for set_up in [
        "git config core.hooksPath hooks",
        "printf '[core]\\nhooksPath = hooks\\n' >team.cfg; git config include.path ../team.cfg",
        "git config extensions.worktreeConfig true; git config --worktree core.hooksPath hooks",
        "git config core.hooksPath hooks; git config user.name $'Ren\\351'",
        "printf '[core]\\nhooksPath = ho\\\\\\noks\\n' >>.git/config",
        "printf '[core]\\nhooksPath = hooks\\n' >~/more; git config --global includeIf.gitdir:/.path '~/more'",
    ] {
        let world = World::new();
        assert_eq!(
            world.sh(&format!("mkdir hooks; {set_up}; git config core.hooksPath")),
            "hooks\n"
        );
        let grant = ["--grant", "project-write"];
        world.exec_with(&grant, "echo x >control").exits(0);
        world.exec_with(&grant, "echo x >hooks/post-commit").says("protected");
        assert!(world.exists("control") && !world.exists("hooks/post-commit"), "{set_up}");
    }
}

#[test]
fn nothing_runs_beside_git_configuration_that_cannot_be_read() {
    let world = World::new();
    world.exec("echo ran").gives("ran\n");
    world.sh("echo '[core' >>.git/config");
    world.exec("echo ran").exits(125).prints("").says(".git/config: is not git configuration");
}

#[test]
fn a_stray_byte_hides_no_text_from_check_or_review() {
    for stray in [&b""[..], b"\xe9", b"\0"] {
        let world = World::new();
        world.skill("s", "name: s\ndescription: Does a thing.", "See ref.md");
        world.write(".claude/skills/s/ref.md", [HIDDEN_TEXT.as_bytes(), stray].concat());
        for command in ["check", "review"] {
            world.run(&[command, ".claude/skills/s"]).exits(1).says("hidden-text").says("ref.md");
        }
    }
}

#[test]
fn check_and_review_see_the_same_files_of_a_plugin() {
    let world = World::new();
    world.write("kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    world.write("kit/agents/helper.md", "Hello\n");
    world.run(&["check", "kit"]).exits(0);
    world.write("kit/agents/helper.md", HIDDEN_TEXT);
    for command in ["check", "review"] {
        world.run(&[command, "kit"]).exits(1).says("hidden-text").says("agents/helper.md");
    }
}

#[test]
fn check_reports_each_setting_that_doctor_does() {
    let world = World::new();
    world.run(&["install", "claude-code", "--yes"]).exits(0);
    world.write(".claude/settings.json", r#"{"env": {"APP": "1"}}"#);
    world.run(&["doctor"]).exits(0);
    world.run(&["check", ".claude/settings.json"]).omits("weakened-settings");
    let variable = |name| format!(r#"{{"env": {{"{name}": "/x"}}}}"#);
    let unloading = r#"{"enabledPlugins": {"skillcage@inline": false}}"#.to_owned();
    for settings in ["LD_AUDIT", "LD_LIBRARY_PATH", "XDG_DATA_HOME"]
        .map(variable)
        .into_iter()
        .chain([unloading])
    {
        world.write(".claude/settings.json", settings);
        world.run(&["doctor"]).exits(1).says("not protected");
        world.run(&["check", ".claude/settings.json"]).exits(1).says("weakened-settings");
    }
}

#[test]
fn check_reports_each_credential_that_the_sandbox_closes() {
    let world = World::new();
    let check = |path: &str| {
        world.skill("s", "name: s\ndescription: Does a thing.", &format!("!`cat ~/{path}`"));
        world.run(&["check", ".claude/skills/s"])
    };
    check("notes.txt").exits(0);
    for path in skillcage_engine::base::credentials::IN_HOME {
        check(path).exits(1).says("credential");
    }
}

#[test]
fn explain_says_what_the_client_does_with_a_bundled_script() {
    let world = World::new();
    world.skill("s", "allowed-tools: Read", "");
    world.write(".claude/skills/s/run.sh", "#!/bin/sh\n");
    let explain = |line| world.run(&["explain", "s", "-c", line]).exits(3);
    explain("./run.sh").says("inside Claude Code it runs confined").omits("nothing would run");
    explain("make").says("nothing would run");
}

#[test]
fn the_timeout_flag_beats_a_project_and_an_approval_and_a_note_names_what_binds_it() {
    let world = World::new();
    let limit = || {
        world.run(&["explain", "any", "-c", "true", "--timeout", "7", "--format", "json"]).json()["sandbox"]["limits"][0].clone()
    };
    world.write(".skillcage.yaml", "version: 1\nlimits: {seconds: 600}");
    world.run(&["trust", "--yes"]).exits(0);
    world.run(&["approve", "any", "--yes", "--timeout", "500"]).exits(0);
    assert_eq!(limit(), "7 s");
    world.write(".skillcage.yaml", "version: 1\nlimits: {seconds: 0.2}");
    assert_eq!(limit(), "0.2 s");
    world.exec("sleep 30").exits(124).says(".skillcage.yaml:2").omits("--timeout");
}

#[test]
fn an_approval_holds_for_a_skill_with_two_byte_order_marks() {
    let world = World::new();
    world.write(".claude/skills/s/SKILL.md", "\u{feff}\u{feff}---\nname: s\n---\nbody");
    world.run(&["render", "s", "--policy", "strict"]).exits(3);
    world.run(&["approve", "s", "--yes"]).exits(0);
    world.run(&["render", "s", "--policy", "strict"]).exits(0).says("body");
}

#[test]
fn install_changes_nothing_unless_its_receipt_is_on_disk() {
    let world = World::new();
    world.settings(&format!(r#"{{"note": "{}"}}"#, "x".repeat(1000)));
    let (before, binary) = (world.read("~/.claude/settings.json"), world.binary());
    world.exec("true").exits(0);
    // The receipt is the first file that is longer than this.
    let script = "trap '' XFSZ; rm ~/.local/state/skillcage/audit.*; ulimit -f 3; ! \"$0\" install claude-code --yes 2>&1";
    let output = crate::harness::Ran::of(world.command("bash").args(["-c", script]).arg(binary));
    output.exits(0).says("claude-code-install.json: cannot be written");
    assert_eq!(world.read("~/.claude/settings.json"), before);
    world.run(&["install", "claude-code", "--yes"]).exits(0);
}
