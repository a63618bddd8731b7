//! Deny rules and program lists hold for every program that starts, at any depth.

use crate::harness::{World, in_each_setting};

const HIDDEN_CALLS: &[&str] = &[
    "./script.sh",
    "echo uname -s | xargs env | grep .",
    "x=uname; $x -s",
    "python3 -c 'import subprocess; subprocess.check_call([\"una\" + \"me\", \"-s\"])'",
    "python3 -c 'import os, threading; t = threading.Thread(target=os.execv, args=(\"/bin/una\" + \"me\", [\"x\", \"-s\"])); t.start(); t.join()'",
    "git -c 'alias.x=!uname -s' x",
    "ln -sf /bin/una?e $TMPDIR/other; $TMPDIR/other -s",
    "/lib64/ld-linux-x86-64.so.2 /bin/una?e -s",
];

#[test]
fn a_denied_program_is_killed_however_it_starts() {
    in_each_setting(|world| {
        world.write("script.sh", "#!/bin/sh\nuname -s");
        for call in HIDDEN_CALLS {
            world.settings("{}");
            world.exec(call).gives("Linux\n");
            world.settings(r#"{"permissions": {"deny": ["Bash(uname *)"]}}"#);
            world
                .exec(&format!("({call}) 2>/dev/null || echo fallback"))
                .exits(0)
                .prints("fallback\n")
                .says("denied by `Bash(uname *)`");
        }
    });
}

#[test]
fn a_script_is_matched_by_its_own_name_and_arguments() {
    let mut world = World::new();
    world.write("bin/deploy", "#!/usr/bin/env bash\necho \"$@\"");
    world.add_to_path("bin");
    world.policy("deny: {commands: ['deploy --prod *']}");
    world
        .exec("for x in --dry --prod; do deploy now $x; done; echo after")
        .exits(0)
        .prints("now --dry\nafter\n")
        .says("[skillcage: killed");
}

#[test]
fn a_git_alias_cannot_hide_a_denied_subcommand() {
    let world = World::new();
    world.sh("git config alias.history 'log --format=%s'");
    world.exec("git history").gives("first\n");
    world.skill("any", "allowed-tools: Bash\ndisallowed-tools: Bash(git log *)", "");
    world.exec("git history").fails().prints("").says("denied by `Bash(git log *)`");
}

#[test]
fn a_variable_cannot_hide_what_an_ask_rule_names() {
    let world = World::new();
    world.policy("ask: {commands: ['uname -s *']}");
    world.exec("x=-m; uname $x >/dev/null").gives("");
    world.exec("x=-s; uname $x").exits(137).prints("").says("`uname -s *`");
}

#[test]
fn only_listed_programs_start() {
    let world = World::new();
    world.policy("programs: [python3, cat]");
    world.exec("cat tracked.txt; echo builtin").gives("tracked\nbuiltin\n");
    world.exec("uname").exits(126).says("not among the programs");
    let renamed = "import os, shutil; os.chdir(os.environ['TMPDIR']); shutil.copy('/bin/uname', 'cat'); os.execv('./cat', ['cat'])";
    world.python(&[], renamed).exits(137).prints("").says("not among the programs");
}
