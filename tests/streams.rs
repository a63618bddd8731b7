//! A command's input and output, as a shell's user expects them.

use crate::harness::{Ran, World, eventually, in_each_view};

fn in_shell(world: &World, script: &str) -> Ran {
    let function = format!("x() {{ {} exec any -c \"$1\"; }}; ", world.binary().display());
    Ran::of(world.command("bash").args(["-c", &(function + script)]))
}

#[test]
fn only_the_input_that_is_read_is_taken() {
    let world = World::new();
    world.write("lines.txt", "a\nb\nc\n");
    in_shell(&world, "cat lines.txt | while read l; do x \"echo $l\"; done").gives("a\nb\nc\n");
    in_shell(&world, "{ x 'read l; echo 1$l'; cat; } <lines.txt").gives("1a\nb\nc\n");
    in_shell(&world, "cat lines.txt | { x 'read l; echo 1$l'; cat; }").gives("1a\nb\nc\n");
    in_shell(&world, "seq 200000 | x 'cat /dev/stdin' | tail -1").gives("200000\n");
}

#[test]
fn a_terminals_input_goes_to_whoever_asks_for_it() {
    let world = World::new();
    world.write("typing.py", "
import os, pty, sys
child, terminal = pty.fork()
if not child: os.execvp('bash', ['bash', '-c', 'for c in \"sleep .2\" \"read l; echo in=\\$l\"; do $0 exec any -c \"$c\"; done; read l; echo out=$l', sys.argv[1]])
os.write(terminal, b'one\\n')
seen = b''
while b'in=' not in seen: seen += os.read(terminal, 99)
os.write(terminal, b'two\\n')
while b'out=two' not in seen: seen += os.read(terminal, 99)
print(seen)");
    assert!(
        world.sh(&format!("python3 typing.py {}", world.binary().display())).contains("in=one")
    );
}

#[test]
fn stopping_skillcage_stops_its_command() {
    let world = World::new();
    let marker = format!("{}.5", 4000 + std::process::id());
    let mut child = world.skillcage(&["exec", "any", "--", "sleep", &marker]).spawn().unwrap();
    let is_stopped = || {
        let sleeps = crate::harness::processes_with(&format!("sleep\0{marker}")).into_iter();
        let states =
            sleeps.filter_map(|id| std::fs::read_to_string(format!("/proc/{id}/stat")).ok());
        states.filter(|state| state.contains("(sleep)")).map(|state| !state.contains(") S")).next()
    };
    eventually(|| is_stopped() == Some(false));
    for (signal, expected) in [("STOP", Some(true)), ("CONT", Some(false)), ("TERM", None)] {
        world.sh(&format!("kill -{signal} {}", child.id()));
        eventually(|| is_stopped() == expected);
    }
    assert_eq!(child.wait().unwrap().code(), Some(143));
}

#[test]
fn fifos_and_unnamed_files_open_as_they_do_outside() {
    in_each_view(|world| {
        world.exec("cd $TMPDIR; rm -f f; mkfifo f; (sleep .1; echo a >f) & cat f; timeout .1 cat f; echo $?").gives("a\n124\n");
        world.exec("cat <(echo a) /dev/stdin <<<b").gives("a\nb\n");
        world.exec("cd $TMPDIR; echo a >g; exec 3<g; rm g; cat /dev/fd/3").gives("a\n");
        world.exec("cat /dev/tty").fails().says("No such device");
    });
}

#[test]
fn an_archive_passes_untouched_and_masked_text_gets_a_note() {
    let world = World::new();
    world.write("compose.yml", "url: db://app:hunter2x@db/app\n");
    in_shell(&world, "x 'tar c compose.yml' | cmp - <(tar c compose.yml)").gives("");
    world.exec("cat compose.yml").omits("hunter2x").says("the output is changed");
    world.inject("tar c compose.yml").omits("hunter2x");
}

#[test]
fn a_long_output_keeps_its_end() {
    let rendered =
        World::new().inject("seq 100000; echo 3 FAILED").exits(0).says("\n100000\n3 FAILED");
    let path = rendered.stdout.split("is in ").nth(1).unwrap().split(']').next().unwrap();
    assert!(rendered.stdout.len() < 31_000 && path.ends_with(".txt"));
}
