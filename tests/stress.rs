//! Signals and kills at any moment give no wrong result.

use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use crate::harness::{Ran, World, eventually, processes_with};

/// ctypes does not retry on EINTR, and the handler is installed without `SA_RESTART`.
const UNDER_A_STORM: &str = r#"
import ctypes, os, signal
libc = ctypes.CDLL(None)
signals = 0
def count(*_):
    global signals; signals += 1
signal.signal(signal.SIGALRM, count)
signal.setitimer(signal.ITIMER_REAL, 1e-4, 2e-4)
wrong = 0
for round in range(2000):
    name = b"d%d" % round
    wrong += libc.mkdir(name, 0o755) != 0
    descriptor = libc.open(name + b"/a", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    wrong += descriptor != 3
    libc.close(descriptor)
    wrong += libc.rename(name + b"/a", name + b"/b") != 0
    wrong += libc.unlink(name + b"/b") != 0
    wrong += libc.rmdir(name) != 0
signal.setitimer(signal.ITIMER_REAL, 0)
print(wrong, signals > 100)
"#;

#[test]
fn ten_thousand_brokered_calls_under_signals_give_no_wrong_result() {
    let world = World::new();
    world.python(&[], UNDER_A_STORM).gives("0 True\n");
    assert_eq!(world.sh("ls"), "tracked.txt\n");
}

#[test]
fn globs_expand_while_children_exit() {
    World::new()
        .exec("for i in {1..500}; do true & echo tracked.*; done | sort | uniq -c | xargs")
        .gives("500 tracked.txt\n");
}

#[test]
fn killing_skillcage_at_any_moment_leaves_no_process_and_no_edit() {
    for world in [World::new(), World::brokered()] {
        let marker = world.root.join("busy").display().to_string();
        let line = format!(
            "(exec -a {marker} sleep 60) & while :; do echo x > own.md; mv own.md $$.md; echo x > tracked.txt; setsid -f true; done"
        );
        for step in 0..40 {
            let mut skillcage = world
                .skillcage(&["exec", "any", "-c", &line])
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            // Spread over start-up, which takes a few milliseconds, and the run itself.
            std::thread::sleep(Duration::from_micros(step * step * 60));
            skillcage.kill().and(skillcage.wait()).unwrap();
        }
        eventually(|| processes_with(&marker).is_empty());
        eventually(|| {
            world.exec("true").status == 0
                && world
                    .sh("git status --porcelain -uno; ls $TMPDIR; find ~/.local -path '*/calls/*'")
                    .is_empty()
        });
    }
}

/// `STRESS_RENDERS=10000` makes it the long run.
#[test]
fn many_renders_at_once_leave_nothing_behind() {
    let renders = std::env::var("STRESS_RENDERS").map_or(128, |count| count.parse().unwrap());
    let mut world = World::new();
    let temp = world.root.join("temp");
    std::fs::create_dir(&temp).unwrap();
    world.set_env("TMPDIR", temp.to_str().unwrap());
    let marker = format!("{}-left", world.root.display());
    world.skill(
        "busy",
        "allowed-tools: Bash",
        &format!("!`(exec -a {marker} sleep 99) & touch $TMPDIR/$RANDOM-$$ && rm -f $TMPDIR/*-$$; echo done`"),
    );
    std::thread::scope(|scope| {
        for lane in 0..32 {
            let world = &world;
            scope.spawn(move || {
                (lane..renders)
                    .step_by(32)
                    .for_each(|_| drop(world.run(&["render", "busy"]).exits(0).says("done")))
            });
        }
    });
    eventually(|| processes_with(&marker).is_empty());
    assert_eq!(temp.read_dir().unwrap().count(), 0);
    world.run(&["audit", "verify"]).exits(0);
}

#[test]
fn a_full_disk_ends_the_call_cleanly() {
    let world = World::new();
    let script = r#"mkdir ../small && mount -t tmpfs -o size=256k none ../small && export TMPDIR=$(realpath ../small)
        "$0" exec any -c 'head -c 1000000 /dev/zero > $TMPDIR/big'; echo "status $?""#;
    Ran::of(world.command("unshare").args(["-Urm", "bash", "-c", script]).arg(world.binary()))
        .says("No space left")
        .prints("status 1\n");
}

#[test]
fn ctrl_c_ends_the_call_and_loses_nothing_that_it_wrote() {
    for world in [World::new(), World::brokered()] {
        let marker = world.root.join("stubborn").display().to_string();
        let line =
            format!("trap '' INT TERM HUP; touch half.md; exec -a {marker}'-'ready sleep 60");
        // A shell starts its background jobs, which these tests may be, with the signal ignored.
        let mut command = world.command("env");
        command.arg("--default-signal=INT").arg(world.binary()).args(["exec", "any", "-c", &line]);
        let mut skillcage = command.process_group(0).spawn().unwrap();
        eventually(|| !processes_with(&format!("{marker}-ready")).is_empty());
        // A terminal signals the whole foreground group.
        world.sh(&format!("kill -INT -- -{}", skillcage.id()));
        assert_eq!(skillcage.wait().unwrap().code(), Some(130));
        eventually(|| processes_with(&marker).is_empty());
        world.run(&["audit", "verify"]).exits(0);
        if world.is_private() {
            assert_eq!(world.sh("git status --porcelain"), "");
            world.run(&["apply", "--yes"]).exits(0);
        }
        assert!(world.exists("half.md"));
    }
}

#[test]
fn inputs_past_the_limits_are_refused_under_a_memory_cap() {
    let world = World::new();
    world.sh("truncate -s 8G huge.md huge.yaml huge.wasm huge.zip");
    let nested = format!("{}true{}", "echo $(".repeat(100_000), ")".repeat(100_000));
    world.write("nested.md", format!("---\nallowed-tools: Bash\n---\n!`{nested}`"));
    world.write(
        "braces.md",
        format!("---\nallowed-tools: Bash(rm a*)\n---\n!`rm {}`", "{a,b}".repeat(200)),
    );
    world.write("deep.yaml", format!("version: 1\nallow: {}", "[".repeat(1 << 20)));
    let aliases: String =
        (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    world.write(
        "aliases.md",
        format!("---\nallowed-tools: Bash\na0: &a0 x\n{aliases}---\n!`touch a`"),
    );
    world.skill("usual", "", "!`echo fits`");
    for (arguments, status, message) in [
        ("render usual", 0, "fits"),
        ("render huge.md", 2, "limit of 4 MiB"),
        ("render any --policy huge.yaml", 2, "limit of 4 MiB"),
        ("render any --policy deep.yaml", 2, "deep.yaml"),
        ("wasm run huge.wasm", 125, "at most 64 MiB"),
        ("review huge.zip", 2, "limit of 256 MiB"),
        ("render nested.md", 3, "limit"),
        ("render braces.md", 3, "refused"),
        ("render aliases.md", 3, "grants nothing"),
    ] {
        let capped = format!("ulimit -d 200000 && exec \"$0\" {arguments}");
        Ran::of(world.command("bash").args(["-c", &capped]).arg(world.binary()))
            .exits(status)
            .says(message);
    }
}
