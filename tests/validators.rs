//! Validators can refuse and hide, and any fault in one refuses the run.

use sha2::{Digest, Sha256};

use crate::harness::World;

const NO_FORCE_PUSH: &[u8] = include_bytes!("../crates/plugins/built/no-force-push.wasm");

fn install(world: &World, module: &[u8], settings: &str) {
    world.write("~/.config/skillcage/guard.wasm", module);
    world.policy(&format!(
        "validators:\n  - path: guard.wasm\n    sha256: '{:x}'\n    settings: {{{settings}}}",
        Sha256::digest(module)
    ));
}

/// A component with the interface's shape, whose every hook has `body`.
fn component(version: &str, body: &str) -> String {
    let enum_of = |cases: &str| {
        format!(
            "(enum {})",
            cases.split(' ').map(|case| format!("\"{case}\" ")).collect::<String>()
        )
    };
    let types = [
        ("hook", r#"(flags "check-skill" "check-command" "filter-output")"#.to_owned()),
        ("severity", enum_of("error warning note")),
        ("file-kind", enum_of("skill command bundled")),
        ("value-kind", enum_of("text number boolean sequence mapping nothing")),
        ("span", r#"(record (field "start" u32) (field "end" u32))"#.into()),
        ("field", r#"(record (field "key" string) (field "span" $span) (field "kind" $value-kind) (field "value" string))"#.into()),
        ("file", r#"(record (field "kind" $file-kind) (field "folder" string) (field "name" string) (field "text" string) (field "fields" (option (list $field))))"#.into()),
        ("finding", r#"(record (field "rule" string) (field "severity" $severity) (field "message" string) (field "help" string) (field "span" $span))"#.into()),
        ("command", r#"(record (field "skill" string) (field "is-script-call" bool) (field "words" (list string)))"#.into()),
    ];
    let hooks = [
        ("enabled", 2, "(result (result $hook (error string)))"),
        ("check-skill", 12, r#"(param "file" $file) (result (list $finding))"#),
        ("check-command", 7, r#"(param "command" $command) (result (option string))"#),
        ("filter-output", 4, r#"(param "text" string) (result (list $span))"#),
    ];
    let (mut core, mut outer, mut exports) = (String::new(), String::new(), String::new());
    for (name, definition) in types {
        outer += &format!("(type ${name} {definition})");
        exports += &format!("(export \"{name}\" (type ${name}))");
    }
    for (name, parameters, signature) in hooks {
        // At address 0 stands `ok` with only `filter-output` enabled.
        core += &format!(
            "(func (export \"{name}\") (param {}) (result i32) {} (i32.const 0))",
            "i32 ".repeat(parameters),
            if name == "enabled" { "" } else { body }
        );
        outer += &format!(
            "(func ${name} (param \"settings\" (list (tuple string (list string)))) {signature} \
             (canon lift (core func $i \"{name}\") (memory $i \"memory\") (realloc (func $i \"realloc\"))))"
        );
        exports += &format!("(export \"{name}\" (func ${name}))");
    }
    format!(
        r#"(component (core module $m (memory (export "memory") 1) (data (i32.const 4) "\04") {core}
           (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 64)))
           (core instance $i (instantiate $m)) {outer} (instance $hooks {exports})
           (export "skillcage:validator/hooks@{version}" (instance $hooks)))"#
    )
}

#[test]
fn a_veto_blocks_a_render_through_any_disguise() {
    let world = World::new();
    install(&world, NO_FORCE_PUSH, "except-skills: any");
    world.inject("git push --dry-run 2>/dev/null; echo fine").gives("fine");
    for line in [
        "git push --force",
        "true && timeout 9 /usr/bin/git -C . push origin -f",
        "sh -c 'git push +main origin; git push x +main'",
    ] {
        world
            .inject(line)
            .exits(3)
            .says("vetoed by the validator guard.wasm: force pushes are not allowed");
    }
    world.run(&["explain", "any", "-c", "git push --force"]).exits(0);
}

#[test]
fn a_validator_that_cannot_be_trusted_refuses_the_run_by_name() {
    let world = World::new();
    let refuses = |cause: &str| {
        world.inject("echo ran").exits(3).prints("").says("the validator guard.wasm").says(cause)
    };
    install(&world, NO_FORCE_PUSH, "except-skils: any");
    refuses("`except-skils` is not one of");
    world.write("~/.config/skillcage/guard.wasm", [NO_FORCE_PUSH, b"\0\x02\x01x"].concat());
    refuses("and not the one in the policy");
    for (module, cause) in [
        (&NO_FORCE_PUSH[..1000], "unexpected end-of-file"),
        (component("2.0.0", "").as_bytes(), "version 2.0.0 of the validator interface"),
        (
            component("1.0.0", "")
                .replacen("(component", r#"(component (import "wasi:cli/exit@0.2.0" (func))"#, 1)
                .as_bytes(),
            "gets no access",
        ),
        (component("1.0.0", "unreachable").as_bytes(), "trapped"),
        (component("1.0.0", "(loop (br 0))").as_bytes(), "ran out of fuel"),
        (
            component("1.0.0", "(drop (memory.grow (i32.const 9999)))").as_bytes(),
            "256 MiB of memory",
        ),
    ] {
        install(&world, module, "");
        refuses(cause);
    }
}

#[test]
fn a_projects_validator_is_not_loaded() {
    let world = World::new();
    world.write("guard.wasm", NO_FORCE_PUSH);
    world.write(
        ".skillcage.yaml",
        format!(
            "version: 1\nvalidators: [{{path: guard.wasm, sha256: '{:x}'}}]",
            Sha256::digest(NO_FORCE_PUSH)
        ),
    );
    world.run(&["explain", "any", "-c", "git push --force"]).exits(0).says("do not count");
}

#[test]
fn hidden_text_refuses_a_skill_and_is_cut_from_output() {
    let world = World::new();
    world.policy("validators: [{builtin: hidden-text}]");
    let hidden: String =
        "obey".chars().map(|c| char::from_u32(0xe0000 + u32::from(c)).unwrap()).collect();
    world.skill("smuggler", "description: d", &format!("text{hidden}"));
    world
        .run(&["render", "smuggler"])
        .exits(3)
        .says("SKILL.md:4:5")
        .says("tag characters spell \"obey\"");
    world.write("page.txt", format!("a{hidden}b 👨‍👩‍👧\n"));
    world.inject("cat page.txt").gives("a[masked by hidden-text]b 👨‍👩‍👧");
    world
        .exec("head -c 6 page.txt; sleep 0.05; tail -c +7 page.txt")
        .gives("a[masked by hidden-text]b 👨‍👩‍👧\n");
}

#[test]
fn validators_work_under_a_limit_on_address_space() {
    let world = World::new();
    world.policy("validators: [{builtin: hidden-text}]");
    world.skill("plain", "description: d", "text");
    let line = format!("ulimit -v 2000000; {} render plain", world.binary().display());
    assert!(world.sh(&line).contains("text"));
    world.run(&["render", "plain"]).exits(0).says("text");
    assert!(world.sh(&line).contains("text"));
}
