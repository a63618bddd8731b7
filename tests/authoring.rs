//! Ordinary scripts become helpers, and behave as they do under their own interpreters.

use crate::harness::{Ran, World, example};

fn with_tools() -> World {
    let mut world = World::new();
    let tools = std::env::var("SKILLCAGE_TEST_TOOLS").unwrap();
    world.set_env(
        "PATH",
        &format!("{tools}:{tools}/../node_modules/.bin:/usr/local/bin:/usr/bin:/bin"),
    );
    world.set_env("XDG_CACHE_HOME", &world.root.join("cache").display().to_string());
    world.write("text.txt", "Über über alles, alles ÜBER wasm\n");
    // A name that the root has too.
    world.write("etc/passwd", "local local\n");
    world
}

/// Each line runs with `HELPER` as the script and as its helper, and must give the same both ways, twice.
fn assert_same_as_native(world: &World, native: &str, helper: &str, lines: &[&str]) {
    for line in lines {
        let result =
            |ran: Ran| (ran.status, ran.stdout, world.sh("cat out.json 2>&1; rm -f out.json"));
        let expected =
            result(Ran::of(world.command("bash").args(["-c", &line.replace("HELPER", native)])));
        for preset in ["standard", "wasm-only", "standard"] {
            assert_eq!(
                result(world.exec_with(
                    &["--policy", preset, "--allow-write", "out.json"],
                    &line.replace("HELPER", helper)
                )),
                expected,
                "{preset}: {line}"
            );
        }
    }
}

#[test]
fn a_python_script_becomes_a_helper() {
    let world = with_tools();
    world.sh(&format!(
        "cp -r {}/scripts .claude/skills/any && cp -r {0} ~/count",
        example("word-count")
    ));
    world.skill("any", "name: any", "");
    world.run(&["wasm", "build", ".claude/skills/any/scripts/count.py"]).exits(0);
    let lines = [
        "HELPER text.txt --out out.json",
        "HELPER etc/passwd",
        "HELPER --top 1 < text.txt",
        "echo | HELPER",
        "HELPER missing",
        "HELPER --top x",
    ];
    assert_same_as_native(
        &world,
        "python3 .claude/skills/any/scripts/count.py",
        "scripts/count.wasm",
        &lines,
    );
    world.sh("cp .claude/skills/any/scripts/count.wasm ~/count/scripts");
    world
        .run(&["render", &world.path("~/count").display().to_string(), "text.txt"])
        .exits(0)
        .says("3 über");
    world.run(&["review", "any", "--full"]).says("wasi:filesystem/types").says("count.py sha256:");
}

#[test]
fn a_javascript_script_becomes_a_helper() {
    let world = with_tools();
    world.skill("any", "name: any", "");
    world.write(".claude/skills/any/upper.cjs", "module.exports = (text) => text.toUpperCase();");
    world.write(
        ".claude/skills/any/main.mjs",
        r#"import { readFile, readdir } from "node:fs/promises"; import fs from "fs"; import path from "path"; import upper from "./upper.cjs";
        const [file] = process.argv.slice(2); let text = "";
        if (file) text = await readFile(file, "utf8"); else for await (const chunk of process.stdin) text += chunk;
        const names = await readdir("etc");
        setTimeout(() => { console.log("%s!", "last", { a: [1, "b"] }); process.exitCode = 7; }, 5);
        console.log(upper(text), path.extname(import.meta.url), names, Buffer.from(text).toString("base64"));
        fs.writeFileSync("out.json", JSON.stringify(text));"#,
    );
    world.run(&["wasm", "build", ".claude/skills/any/main.mjs"]).exits(0);
    assert_same_as_native(
        &world,
        "node .claude/skills/any/main.mjs",
        "./main.wasm",
        &["HELPER etc/passwd", "HELPER < text.txt", "HELPER missing"],
    );
}

#[test]
fn what_stops_a_build_is_named() {
    let world = with_tools();
    world.write("a.py", "import json\nimport mine");
    world.write("mine.py", "\n\nimport subprocess");
    world.write("a.js", "require('child_process')");
    world
        .run(&["wasm", "build", "a.py"])
        .exits(2)
        .says("mine.py:3: `import subprocess` cannot work: a helper has no processes");
    world.run(&["wasm", "build", "a.js"]).exits(2).says("\"child_process\" cannot work");
    let bare = World::new();
    bare.write("a.py", "");
    bare.run(&["wasm", "build", "a.py"]).exits(2).says("pipx install componentize-py");
}

#[test]
fn a_new_python_validator_builds_and_is_tested_on_its_samples() {
    let mut world = with_tools();
    world.run(&["wasm", "new", "validator", "v"]).exits(0).says("wasm build --validator");
    world.cwd = world.path("v");
    world.run(&["wasm", "build", "--validator", "validator.py"]).exits(0);
    world.run(&["wasm", "test", "validator.wasm"]).exits(0).says("0 of 2");
    world.sh("mv samples/fail/force samples/pass");
    world.run(&["wasm", "test", "validator.wasm"]).exits(1).says("WRONG samples/pass/force");
}

#[test]
fn a_build_runs_no_tool_of_the_skills_and_reads_nothing_beyond_it() {
    let world = with_tools();
    world.write("node_modules/.bin/esbuild", "#!/bin/sh\ntouch ~/ran\n");
    world.write("~/private.json", r#"{"word": "hush"}"#);
    world.write("own.json", r#"{"word": "fine"}"#);
    world.write("own.js", "console.log(require('./own.json').word)");
    world.write("far.js", "console.log(require('../home/private.json').word)");
    world.run(&["wasm", "build", "own.js"]).exits(0);
    world.run(&["wasm", "build", "far.js"]).fails().says("private.json");
    assert!(!world.exists("~/ran") && !world.exists("far.wasm"));
}

#[test]
fn a_helper_that_reads_the_clock_gets_the_real_one_and_is_reported_once_stale() {
    let world = with_tools();
    for (name, code) in [
        ("a.py", "import time\nprint(time.time() > 1.7e9)"),
        ("b.js", "console.log(Date.now() > 1.7e12 ? 'True' : 'False')"),
    ] {
        let script = format!(".claude/skills/any/{name}");
        world.write(&script, code);
        world.run(&["wasm", "build", &script]).exits(0).says("has the real clock");
        world
            .run(&["wasm", "run", &format!(".claude/skills/any/{}.wasm", &name[..1])])
            .gives("True\n");
    }
    world
        .run(&["wasm", "build", ".claude/skills/any/b.js", "--clock", "fixed"])
        .says("fixed at 2000");
    world.run(&["wasm", "run", ".claude/skills/any/b.wasm"]).gives("False\n");
    world.run(&["check"]).omits("stale-module");
    world.write(".claude/skills/any/b.js", "console.log(1)");
    world.run(&["check"]).says("another version of b.js");
}
