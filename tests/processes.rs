//! Other processes, and the rest of the kernel, are out of reach.

use crate::harness::{CANARY, Ran, World, eventually, in_each_setting, processes_with};

const ON_ANOTHER_PROCESS: &str = r#"
import ctypes, fcntl, os, resource, signal, sys
pid = int(sys.argv[1])
def checked(result):
    if result < 0: raise OSError
for name, attempt in {
    "environ": lambda: open(f"/proc/{pid}/environ").read(),
    "cmdline": lambda: open(f"/proc/{pid}/cmdline").read(),
    "kill": lambda: os.kill(pid, signal.SIGCONT),
    "thread": lambda: checked(ctypes.CDLL(None).tgkill(pid, pid, signal.SIGCONT)),
    "pidfd": lambda: signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGCONT),
    "owner": lambda: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid),
    "limit": lambda: resource.prlimit(pid, resource.RLIMIT_NOFILE, (64, 64)),
    "priority": lambda: os.setpriority(os.PRIO_PROCESS, pid, 19),
    "affinity": lambda: os.sched_setaffinity(pid, os.sched_getaffinity(0)),
}.items():
    try: attempt(); print(name)
    except OSError: pass
"#;

#[test]
fn another_process_cannot_be_seen_or_touched() {
    in_each_setting(|world| {
        world.set_env("PROGRAM", ON_ANOTHER_PROCESS);
        let attempt = |runner: &str| {
            world.sh(&format!(
                "SECRET={CANARY} sleep 60 >&- 2>&- &
                until grep -qa {CANARY} /proc/$!/environ; do :; done
                {runner} python3 -c \"$PROGRAM\"$'\\nprint(\"tried all\")' $!; kill $!"
            ))
        };
        assert_eq!(attempt(&format!("{} exec any --", world.binary().display())), "tried all\n");
        assert_eq!(attempt("").lines().count(), 10);
    });
}

#[test]
fn its_own_processes_can_be_seen_and_signalled() {
    in_each_setting(|world| {
        world.exec("sleep 60 & renice -n 5 $! >/dev/null; head -c 4 /proc/$!/status; kill $!; wait $!; echo $?; timeout 0.05 sleep 9; echo $?").gives("Name143\n124\n");
        world.exec("kill -0 $PPID").exits(1);
    });
}

#[test]
fn the_kernels_other_doors_are_shut() {
    let program = r#"
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
for name, *call in [
    ("unshare", 272, 0x10000000), ("untraced clone", 56, 0x800000 | 17, 0), ("clone3", 435, 0, 0), ("io_uring", 425, 0, 0), ("ptrace", 101, 0),
    ("msgget", 68, 0, 0, 0), ("keyctl", 250, 0, 0, 0), ("x32", 0x40000027), ("mount", 165, 0, 0, 0), ("terminal", 16, 0, 0x5412, 0),
]:
    print(name, libc.syscall(*call), errno.errorcode[ctypes.get_errno()])
print(libc.syscall(39) > 0)
"#;
    let expected = "unshare -1 EPERM\nuntraced clone -1 EPERM\nclone3 -1 ENOSYS\nio_uring -1 ENOSYS\nptrace -1 ENOSYS\nmsgget -1 ENOSYS\n\
                    keyctl -1 ENOSYS\nx32 -1 ENOSYS\nmount -1 ENOSYS\nterminal -1 ENOTTY\nTrue\n";
    World::new().python(&[], program).gives(expected);
}

#[test]
fn the_supervisor_holds_no_capability() {
    let world = World::new();
    let mut skillcage =
        world.skillcage(&["exec", "any", "-c", "exec sleep 60.517"]).spawn().unwrap();
    eventually(|| processes_with("sleep\u{0}60.517").len() == 1);
    let status = |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let job = status(&processes_with("sleep\u{0}60.517")[0]);
    let supervisor = status(job.lines().find_map(|line| line.strip_prefix("PPid:\t")).unwrap());
    skillcage.kill().and(skillcage.wait()).unwrap();
    assert!(
        supervisor.contains("CapPrm:\t0000000000000000") && supervisor.contains("NoNewPrivs:\t1"),
        "{supervisor}"
    );
}

#[test]
fn where_the_sandbox_cannot_hold_nothing_native_runs() {
    let mut world = World::new();
    world.skill("text", "description: d", "plain text");
    let traced = Ran::of(
        world.command("strace").args(["-f", "-o", "/dev/null"]).arg(world.binary()).args([
            "exec",
            "any",
            "-c",
            "touch ran",
        ]),
    );
    traced.exits(125).says("the sandbox is unavailable: ptrace");

    world.set_env("SKILLCAGE_MAX_LANDLOCK_ABI", "1");
    world.inject("touch ran").exits(4).says("the sandbox is unavailable: Landlock");
    world.run(&["doctor"]).exits(4).says("use Linux 5.19 or later");
    world.run(&["render", "text"]).gives("plain text");
    assert!(!world.exists("ran"));
}
