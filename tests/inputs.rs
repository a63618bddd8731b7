//! Bad input gets an error with its file and line, and nothing runs.

use crate::harness::{CANARY, World};

#[test]
fn a_skill_that_cannot_be_read_is_named() {
    let world = World::new();
    world.write("binary.md", b"line\n\xff\xfe");
    world.write("nul.md", "line\n\0");
    world.write("huge.md", "x".repeat(5 << 20));
    world.write("many.md", "!`true`\n".repeat(1001));
    world.write("empty/readme.txt", "");
    world.write("~/.aws/credentials", CANARY);
    world.link("linked/SKILL.md", world.path("~/.aws/credentials"));
    world.sh("mkfifo pipe.md");
    for (skill, message) in [
        ("absent", "absent: no such file, folder or skill name"),
        ("binary.md", "binary.md:2: is not UTF-8"),
        ("nul.md", "nul.md:2: has a NUL character"),
        ("huge.md", "limit of 4 MiB"),
        ("many.md", "many.md:1001: more injections"),
        ("empty", "has no SKILL.md"),
        ("linked", "links to a file that is not"),
        ("pipe.md", "not a regular file"),
    ] {
        world.run(&["render", skill]).exits(2).prints("").says(message);
        world.run(&["exec", skill, "-c", "true"]).exits(125);
    }
}

#[test]
fn unreadable_frontmatter_renders_without_grants() {
    let world = World::new();
    world.skill("broken", "allowed-tools: Bash\nstray line\nname: x", "!`echo fine`");
    world
        .run(&["render", "broken"])
        .exits(0)
        .prints("fine")
        .says("SKILL.md:4")
        .says("grants nothing");
    world.run(&["exec", "broken", "-c", "touch ran"]).exits(126);
}

#[test]
fn a_command_that_cannot_be_parsed_is_refused_at_its_line() {
    let world = World::new();
    world.skill("typo", "allowed-tools: Bash", "text\n```!\necho a\necho 'b\n```");
    world.run(&["render", "typo"]).exits(3).says("SKILL.md:7:6").says("never closed");
}

#[test]
fn a_bad_policy_or_settings_file_stops_the_run() {
    for (path, content, message) in [
        (
            "~/.config/skillcage/policy.yaml",
            "version: 1\ndeny:\n  comands: [rm]\n",
            "policy.yaml:3: deny: unknown field `comands`",
        ),
        ("~/.config/skillcage/policy.yaml", "version: 1\ndeny: {}\ndeny: {}\n", "duplicate field"),
        ("~/.config/skillcage/policy.yaml", "deny: {}\n", "must say `version: 1`"),
        (".skillcage.yaml", "version: 1\ndeny:\n\tread: [a]\n", ".yaml:3: is indented with a tab"),
        (
            "~/.config/skillcage/policy.yaml",
            "version: 1\nrules: {unused-rule: OFF, spec-name: Of}",
            "`Of` is not error",
        ),
        (".skillcage.yaml", "# note\nversion: 2\n", ".skillcage.yaml:2: version 2 is not known"),
        (
            ".skillcage.yaml",
            "version: 1\ndeny:\n  read:\n    - ok\n    - 'a[b'\n",
            ".skillcage.yaml:5",
        ),
        (".claude/settings.json", "{\n\"permissions\": {,}}", "settings.json:2"),
        (
            "~/.claude/settings.json",
            "{\n\n\"disableSkillShellExecution\": \"true\"}",
            "settings.json:3: invalid type",
        ),
        (
            "~/.claude/settings.json",
            "{\"permissions\": {\"deny\": [\n\"Bash (rm *)\"]}}",
            "settings.json:2: `Bash (rm *)` is not",
        ),
    ] {
        let world = World::new();
        world.write(path, content);
        world.inject("echo ran").exits(2).prints("").says(message);
    }
}

#[test]
fn files_as_windows_saves_them_give_the_same_result() {
    let world = World::new();
    world.write(
        "~/.config/skillcage/policy.yaml",
        "\u{feff}version: 1\r\nallow:\r\n  commands:\r\n    - tee *\r\n",
    );
    world.settings("\u{feff}{\r\n\t\"permissions\": {\"deny\": [\"Bash(tee -a *)\"]}\r\n}\r\n");
    world.write(
        ".claude/skills/saved/Skill.MD",
        "\u{feff}---\r\ndescription: Use when: x\r\n---\r\n```!\r\necho a |\r\ntee\r\n```",
    );
    world.run(&["render", "saved"]).gives("a");
    world.write(
        ".claude/skills/wide/SKILL.md",
        crate::harness::utf16("---\r\nallowed-tools: Bash\r\n---\r\n한글 !`echo a`"),
    );
    world.run(&["render", "wide"]).gives("한글 a");
    world.run(&["exec", "saved", "-c", "tee -a"]).exits(126).says("settings.json:2");
}

#[test]
fn bad_flags_are_usage_errors() {
    let world = World::new();
    for (flags, message) in [
        (["--grant", "everything"], "the known ones are anthropic-api, git-sign, git-write"),
        (["--policy", "lenient"], "the presets are standard"),
        (["--allow-net", "https://example.test"], "is not HOST"),
        (["--timeout", "0"], "above zero"),
    ] {
        world.run(&[&["render", "any"][..], &flags].concat()).exits(2).says(message);
    }
    world.run(&["exec", "any"]).exits(125);
}
