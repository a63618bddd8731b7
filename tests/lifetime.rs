//! The Lifetime and Output guarantees.

use std::io::Read;
use std::process::Stdio;

use crate::harness::{World, eventually, in_each_setting, in_each_view, processes_with};

/// The supervisor ends a moment after its caller, and has the caller's words too.
fn processes_named(marker: &str) -> Vec<String> {
    processes_with(&format!("{marker}\0"))
}

#[test]
fn a_daemon_is_killed_and_noted() {
    in_each_setting(|world| {
        let marker = world.root.join("daemon").display().to_string();
        let line = format!(
            "(setsid bash -c 'trap \"\" TERM HUP; exec -a {marker} sleep 60' &); echo started"
        );
        world
            .inject(&line)
            .exits(0)
            .prints("started\n[skillcage: killed what was still running in the background: sleep]");
        assert_eq!(processes_named(&marker), [""; 0]);
    });
}

#[test]
fn the_timeout_kills_everything() {
    in_each_setting(|world| {
        let marker = world.root.join("slow").display().to_string();
        world
            .exec_with(
                &["--timeout", "0.2"],
                &format!("(exec -a {marker} sleep 60) & kill -STOP $$"),
            )
            .exits(124)
            .says("time limit of 0.2 s");
        assert_eq!(processes_named(&marker), [""; 0]);
    });
    let world = World::new();
    world.skill("slow", "", "before !`sleep 60`");
    world.run(&["render", "slow", "--timeout", "0.2"]).exits(1).prints("").says("--timeout");
}

#[test]
fn killing_the_supervisor_kills_the_job() {
    in_each_view(|world| {
        let marker = world.root.join("orphan").display().to_string();
        world.write("job.sh", format!("(exec -a {marker} sleep 60); true"));
        let mut skillcage = world
            .skillcage(&["exec", "any", "-c", "exec bash job.sh"])
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        eventually(|| processes_with(&marker).len() == 1);
        let parent = |id: &str| {
            let status = std::fs::read_to_string(format!("/proc/{id}/status")).unwrap();
            status.lines().find_map(|line| line.strip_prefix("PPid:\t")).unwrap().to_owned()
        };
        world.sh(&format!("kill -KILL {}", parent(&parent(&processes_with(&marker)[0]))));
        assert_eq!(skillcage.wait().unwrap().code(), Some(125));
        eventually(|| processes_with(&marker).is_empty());
    });
}

#[test]
fn each_limit_ends_the_call_by_name() {
    let world = World::new();
    world.policy("limits: {processes: 20, memory-mib: 64, written-mib: 4, output-mib: 1}");
    world.exec("for i in {1..15}; do sleep 0.01 & done; wait; head -c 3M /dev/zero > $TMPDIR/a; python3 -c 'bytearray(9 << 20)'").gives("");
    for (line, name) in [
        ("for i in {1..99}; do sleep 60 & done; wait", "20 processes"),
        (
            "python3 -c 'import os\nfor _ in range(99): os.fork() or os._exit(0)\nos.pause()'",
            "20 processes",
        ),
        (
            "python3 -c 'import time; held = b\"x\" * (200 << 20); time.sleep(60)'",
            "64 MiB of memory",
        ),
        ("cat /dev/zero > big", "4 MiB written"),
        ("for i in {1..9}; do head -c 1M /dev/zero > $TMPDIR/$i; done", "4 MiB written"),
        ("for i in {1..9}; do head -c 1M /dev/zero > part$i; done; sleep 60", "4 MiB written"),
        (
            "chmod 300 $TMPDIR; for i in {1..9}; do head -c 1M /dev/zero > $TMPDIR/$i; done; sleep 60",
            "4 MiB written",
        ),
        ("yes", "1 MiB of output"),
    ] {
        let mut ran = world.exec(line);
        ran.stdout.truncate(100);
        ran.exits(137).says(&format!("[skillcage: killed at the limit of {name}"));
    }
}

#[test]
fn long_output_is_cut_and_kept_whole_and_masked() {
    let world = World::new();
    let token = format!("ghp_{}", "a1B2".repeat(9));
    let ran = world.inject(&format!("seq 100000; echo {token}")).exits(0);
    let note = ran.stdout.lines().find(|line| line.contains("output cut")).unwrap();
    assert!(ran.stdout.len() < 30_400 && ran.stdout.contains("100000\n[masked GitHub token]"));
    let whole =
        std::fs::read_to_string(note.rsplit_once(' ').unwrap().1.trim_end_matches(']')).unwrap();
    assert!(whole.starts_with("1\n2\n") && whole.ends_with("\n100000\n[masked GitHub token]\n"));
}

#[test]
fn secrets_in_output_are_masked_on_every_stream() {
    in_each_setting(|world| {
        world.write(
            "config.txt",
            format!("https://bot:hunter22@example.test/repo AKIA{}\n", "Q7".repeat(8)),
        );
        let masked = "https://bot:[masked password]@example.test/repo [masked AWS access key]";
        world.inject("cat config.txt").exits(0).says(masked).omits("hunter22");
        world.inject("cat config.txt; false").exits(1).says(masked).omits("hunter22");
        world
            .exec("head -c 15 config.txt; sleep 0.05; tail -c +16 config.txt; cat config.txt >&2")
            .prints(&format!("{masked}\n"))
            .omits("hunter22");
    });
}

#[test]
fn even_a_very_deep_tree_leaves_later_calls_working() {
    let program = "import os\nos.chdir(os.environ['TMPDIR']); print(os.getcwd()); os.mkdir('a', 0o700)\n\
                   for _ in range(2500): os.mkdir('b'); os.rename('a', 'b/a'); os.rename('b', 'a')\nos.chmod('a/a', 0)";
    for world in [World::new(), World::brokered()] {
        world.python(&[], program).exits(0);
        world.exec("echo fine > $TMPDIR/b && cat $TMPDIR/b").gives("fine\n");
    }
}

#[test]
fn a_closed_pipe_ends_the_call() {
    let world = World::new();
    let mut skillcage =
        world.skillcage(&["exec", "any", "-c", "yes"]).stdout(Stdio::piped()).spawn().unwrap();
    skillcage.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(skillcage.wait().unwrap().code(), Some(128 + 13));
}
