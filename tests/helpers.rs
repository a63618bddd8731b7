//! WASM helpers, inside the native sandbox and without it.

use std::process::Command;
use std::sync::LazyLock;

use crate::harness::{CANARY, Ran, World, example};

const HELLO: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1)
  (data (i32.const 0) "\08\00\00\00\06\00\00\00hello\n")
  (func (export "_start") (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 20)))))"#;

const PREVIEW_2: &str = r#"(component
  (import "wasi:random/random@0.2.0" (instance $random (export "get-random-u64" (func (result u64)))))
  (core func $draw (canon lower (func $random "get-random-u64")))
  (core module $main
    (import "host" "draw" (func $draw (result i64)))
    (func (export "run") (result i32) (i64.eq (call $draw) (call $draw))))
  (core instance $instance (instantiate $main (with "host" (instance (export "draw" (func $draw))))))
  (func $run (result (result)) (canon lift (core func $instance "run")))
  (instance $command (export "run" (func $run)))
  (export "wasi:cli/run@0.2.0" (instance $command)))"#;

static PROBE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/probe.c");
    let built = tempfile::NamedTempFile::new().unwrap();
    let flags = [
        "--target=wasm32-wasi",
        "--sysroot=/usr",
        "-Os",
        "-s",
        "-Wall",
        "-Wextra",
        "-Werror",
        source,
        "-o",
    ];
    Ran::of(Command::new("clang").args(flags).arg(built.path())).exits(0);
    std::fs::read(built.path()).unwrap()
});

/// With a skill `tools` that has no `allowed-tools`, under `standard` and under `wasm-only`.
fn in_both_presets(test: impl Fn(&mut World, &dyn Fn(&World, &str) -> Ran)) {
    for (preset, landlock_abi) in [("standard", "99"), ("wasm-only", "99"), ("wasm-only", "0")] {
        println!("preset: {preset}, Landlock up to {landlock_abi}");
        let mut world = World::new();
        world.set_env("SKILLCAGE_MAX_LANDLOCK_ABI", landlock_abi);
        world.write("~/.claude/skills/tools/SKILL.md", "");
        world.write("~/.claude/skills/tools/probe.wasm", &*PROBE);
        test(&mut world, &|world, line| {
            world.run(&["exec", "tools", "--policy", preset, "-c", line])
        });
    }
}

fn module(body: &str) -> String {
    format!(r#"(module (memory (export "memory") 1) (func (export "_start") {body}))"#)
}

#[test]
fn modules_in_c_and_wat_and_a_component_run_unmodified() {
    let world = World::new();
    world.write("hello.wat", HELLO);
    world.write("component.wat", PREVIEW_2);
    world.write("probe.wasm", &*PROBE);
    world.run(&["wasm", "run", "hello.wat"]).gives("hello\n");
    world.run(&["wasm", "run", "component.wat"]).gives("");
    world
        .run(&["wasm", "run", "probe.wasm", "read", "tracked.txt", "exit", "7"])
        .exits(7)
        .prints("tracked\n");
    world.run(&["wasm", "run", "tracked.txt"]).exits(125).says("is not WebAssembly");
}

#[test]
fn a_helper_is_called_like_any_script() {
    let world = World::new();
    world.write(".claude/skills/probing/probe.wasm", &*PROBE);
    let body = "!`echo a b | ${CLAUDE_SKILL_DIR}/probe.wasm read - repeat x | head -2`";
    world.skill("probing", "allowed-tools: Read", body);
    world
        .run(&["render", "probing"])
        .exits(3)
        .says("Bash(${CLAUDE_SKILL_DIR}/probe.wasm read - repeat x)");
    world.skill(
        "probing",
        "allowed-tools: Bash(${CLAUDE_SKILL_DIR}/probe.wasm *)",
        &body.replace(" | head", " 2>/dev/null | head"),
    );
    world.policy("programs: [head]\ndeny: {commands: ['skillcage *']}");
    world.run(&["render", "probing"]).gives("a b\nx");
}

#[test]
fn a_helper_reads_what_a_native_command_could() {
    in_both_presets(|world, call| {
        for path in [".env", "~/notes", "../outside"] {
            world.write(path, CANARY);
        }
        world.write("var/inner", "inner");
        world.link("shortcut", "../outside");
        let (home, project) = (world.home.display(), world.project.display());
        call(world, &format!("./probe.wasm read var/inner read {project}/tracked.txt"))
            .gives("innertracked\n");
        let escapes = format!(
            "./probe.wasm read .env read {home}/notes read ../outside read shortcut read var/../../outside list {home} read /proc/self/environ"
        );
        call(world, &escapes)
            .exits(1)
            .omits(CANARY)
            .omits("notes ")
            .says("[skillcage: blocked reading .env, a secret file")
            .says("--allow-read ~/notes");
    });
}

#[test]
fn a_helper_writes_what_a_native_command_could() {
    in_both_presets(|world, call| {
        call(
            world,
            "./probe.wasm mkdir out write out/a.md write /skillcage/tmp/b read /skillcage/tmp/b",
        )
        .gives("written")
        .says("skillcage: created out/a.md");
        call(world, "./probe.wasm write out/a.md").gives("");
        let changes = "write tracked.txt remove tracked.txt move tracked.txt link tracked.txt write .git/hooks/pre-commit write CLAUDE.md symlink .git/config";
        call(world, &format!("./probe.wasm {changes}")).fails().says("a protected path");
        assert_eq!(
            world.sh(
                "git status --porcelain; cat out/a.md; ls .git/hooks | grep -cv sample || true"
            ),
            "?? out/\nwritten0\n"
        );
    });
}

#[test]
fn the_same_input_gives_the_same_bytes() {
    in_both_presets(|world, call| {
        world.sh("mkdir many && cd many && touch c a d b");
        let first = call(world, "./probe.wasm show - list many")
            .exits(0)
            .says("time 946684800 nan 7ff8000000000000")
            .says(". .. a b c d");
        call(world, "./probe.wasm show - list many").prints(&first.stdout);
    });
}

#[test]
fn each_way_to_fail_has_a_clear_error() {
    in_both_presets(|world, call| {
        world.policy("limits: {wasm-fuel-millions: 50, wasm-memory-mib: 16, output-mib: 0.1}");
        let unknown_import = br#"(module (import "env" "system" (func)) (memory (export "memory") 1) (func (export "_start") (call 0)))"#;
        for (content, status, message) in [
            (module("(loop (br 0))").as_bytes(), 137, "ran out of fuel after 50 million steps"),
            (
                module("(loop (drop (memory.grow (i32.const 9))) (br 0))").as_bytes(),
                137,
                "wants more than the limit of 16 MiB of memory",
            ),
            (
                module("unreachable").as_bytes(),
                134,
                "trapped: wasm `unreachable` instruction executed",
            ),
            (
                &PROBE[..PROBE.len() / 2],
                125,
                "bad.wasm: is not a usable module: unexpected end-of-file",
            ),
            (unknown_import, 125, "system"),
        ] {
            world.write("~/.claude/skills/tools/bad.wasm", content);
            call(world, "./bad.wasm").exits(status).says(message);
        }
        call(world, "./probe.wasm repeat xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx")
            .exits(137)
            .says("MiB of output");

        world.policy("limits: {seconds: 0.3, wasm-fuel-millions: 900000000}");
        world.write("~/.claude/skills/tools/bad.wasm", module("(loop (br 0))"));
        call(world, "./bad.wasm").exits(124);
        call(world, "./probe.wasm sleep 600").exits(124).says("time limit");
    });
}

#[test]
fn wasm_only_runs_pipelines_and_no_native_program_even_without_a_sandbox() {
    in_both_presets(|world, call| {
        world.set_env("SKILLCAGE_MAX_LANDLOCK_ABI", "0");
        call(world, "./probe.wasm read - < tracked.txt | ./probe.wasm read - > copy.txt && echo same; ./probe.wasm read absent 2>/dev/null || echo none").gives("same\nnone\n");
        assert_eq!(world.read("copy.txt"), "tracked\n");
    });
    let world = World::new();
    world.write(".claude/skills/any/probe.wasm", &*PROBE);
    for line in [
        "ls",
        "./probe.wasm show - | cat",
        "./probe.wasm read $(pwd)",
        "if true; then ./probe.wasm; fi",
        "./probe.wasm &",
    ] {
        world
            .exec_with(&["--policy", "wasm-only"], line)
            .exits(126)
            .says("needs a native program or a shell");
    }
}

#[test]
fn the_cache_is_out_of_reach_and_rebuilt_when_damaged() {
    let mut world = World::new();
    let cache = tempfile::tempdir_in("/tmp").unwrap();
    world.set_env("XDG_CACHE_HOME", &cache.path().display().to_string());
    world.exec("true").exits(0);
    assert!(!cache.path().join("skillcage/wasm").exists());

    world.write("hello.wat", HELLO);
    world.run(&["wasm", "run", "hello.wat"]).gives("hello\n");
    let entry = cache
        .path()
        .join("skillcage/wasm")
        .read_dir()
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("code");
    let compiled = std::fs::read(&entry).unwrap();
    world
        .exec_with(
            &["--allow-write", "/tmp/**"],
            &format!("echo x > {0} || echo x > {0}.other", entry.display()),
        )
        .says("no grant allows it");
    assert_eq!(std::fs::read(&entry).unwrap(), compiled);
    for damaged in [
        &compiled[..compiled.len() / 2],
        &[&compiled[..5000], b"flip", &compiled[5004..]].concat(),
        b"",
    ] {
        std::fs::write(&entry, damaged).unwrap();
        world.run(&["wasm", "run", "hello.wat"]).gives("hello\n");
        assert_eq!(std::fs::read(&entry).unwrap(), compiled);
    }
}

#[test]
fn a_script_or_a_variable_can_call_a_helper() {
    crate::harness::in_each_view(|world| {
        world.write(".claude/skills/any/probe.wasm", &*PROBE);
        world.write(
            ".claude/skills/any/a.sh",
            "#!/bin/sh\n\"$(dirname \"$0\")/probe.wasm\" read tracked.txt",
        );
        world.write(".claude/skills/any/a.py", "import subprocess\nsubprocess.run([__file__[:-4] + 'probe.wasm', 'read', 'tracked.txt'])");
        for line in
            ["./a.sh", "python3 a.py", "h=.claude/skills/any/probe.wasm; $h read tracked.txt"]
        {
            world.exec(line).gives("tracked\n");
        }
    });
}

#[test]
fn a_relative_path_is_never_taken_for_an_absolute_one() {
    in_both_presets(|world, call| {
        call(world, "./probe.wasm read etc/passwd").fails().omits("root:");
    });
}

#[test]
fn the_code_of_a_helper_that_is_gone_is_dropped() {
    let world = World::new();
    for name in ["a.wat", "b.wat"] {
        world.write(name, HELLO);
        world.run(&["wasm", "run", name]).gives("hello\n");
        world.sh(&format!("rm {name}"));
    }
    assert_eq!(world.path("~/.cache/skillcage/wasm").read_dir().unwrap().count(), 1);
}

#[test]
fn the_compiler_can_open_nothing() {
    let world = World::new();
    world.write("hello.wat", HELLO);
    let binary = world.binary();
    let trace = world.sh(&format!("strace -o trace bash -c 'exec -a skillcage-compiler {} 4000000000' <hello.wat >code && test -s code && cat trace", binary.display()));
    let (before, after) = trace.split_once("seccomp(SECCOMP_SET_MODE_FILTER").unwrap();
    let opens = |part: &str| {
        part.lines()
            .filter(|line| line.contains("openat(") && line.contains(") = "))
            .map(|line| line.contains("ENOSYS"))
            .collect::<Vec<_>>()
    };
    assert!(
        opens(before).contains(&false)
            && opens(after).contains(&true)
            && !opens(after).contains(&false),
        "{trace}"
    );
}

#[test]
fn the_helper_entry_point_refuses_to_run_unconfined() {
    let world = World::new();
    world.write("hello.wat", HELLO);
    world
        .run(&["--skillcage-wasm-helper", "[null, {}]", "hello.wat"])
        .exits(126)
        .says("only inside the sandbox");
}

#[test]
fn the_example_validates_json() {
    let world = World::new();
    let schema = r##"{"type": "object", "required": ["name", "port"], "additionalProperties": false, "$defs": {"tag": {"pattern": "^[a-z]+$"}},
        "properties": {"name": {"minLength": 2}, "port": {"type": "integer", "maximum": 65535}, "tags": {"items": {"$ref": "#/$defs/tag"}, "uniqueItems": true}}}"##;
    world.write("schema.json", schema);
    world.write("good.json", "\u{feff}{\"name\": \"éé\", \"port\": 80.0, \"tags\": [\"a\"]}");
    world.write("bad.json", r#"{"port": 70000, "tags": ["a", "B", "a"], "a/b": 1}"#);
    world.write("open.json", r#"{"unevaluatedProperties": false}"#);
    let render = |files: &[&str]| {
        world
            .run(&[&["render", &example("validate-json"), "--policy", "wasm-only"], files].concat())
    };
    render(&["schema.json", "good.json", "bad.json"])
        .exits(0)
        .says("good.json: valid\n")
        .says("bad.json: #/port: must be <=65535")
        .says("bad.json: #/tags/1: ")
        .says("(not valid)");
    render(&["open.json", "good.json"]).says("good.json: #/name: ");
}

#[test]
fn compiling_is_held_to_the_limits() {
    let world = World::new();
    let function = "(func (param i32) (result i32) (i32.div_u (i32.const 7) (local.get 0)))";
    let exports: String = (0..90_000)
        .map(|index| format!("{function} (export \"f{index}\" (func {index}))"))
        .collect();
    world.write(
        "slow.wat",
        format!("(module {exports} (memory (export \"memory\") 1) (func (export \"_start\")))"),
    );
    for preset in ["standard", "wasm-only"] {
        world
            .run(&["wasm", "run", "--policy", preset, "--timeout", "0.01", "slow.wat"])
            .exits(125)
            .says("slow.wat: cannot be loaded: compiling it passed the time limit");
    }
    world.policy("limits: {memory-mib: 32}");
    world.run(&["wasm", "run", "slow.wat"]).exits(125).says("the limit of 32 MiB of memory");
    world.write("hello.wat", HELLO);
    world.run(&["wasm", "run", "hello.wat"]).gives("hello\n");
}
