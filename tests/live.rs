//! Live calls work on the real files, and nothing is taken back unasked.

use std::io::Write;
use std::process::{Child, Stdio};

use crate::harness::{CANARY, Ran, World, eventually, in_each_view, processes_with};

const WRITE: &[&str] = &["--grant", "project-write"];

/// Runs `before`, and waits for [`finish`] before it runs `after`.
fn start(world: &World, flags: &[&str], before: &str, after: &str) -> Child {
    let marker = world.root.join("waiting").display().to_string();
    let line = format!("{before}; (exec -a {marker}'-'now head -1 >/dev/null); {after}");
    let mut command = world.skillcage(&[&["exec", "any", "-c", &line], flags].concat());
    let call = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    eventually(|| !processes_with(&format!("{marker}-now")).is_empty());
    call
}

fn finish(mut call: Child) -> Ran {
    call.stdin.take().unwrap().write_all(b"\n").unwrap();
    Ran::from(call.wait_with_output().unwrap())
}

#[test]
fn a_call_and_the_user_see_each_others_writes_at_once() {
    in_each_view(|world| {
        let call = start(world, WRITE, "echo theirs >> tracked.txt", "cat tracked.txt new.py");
        assert_eq!(world.read("tracked.txt"), "tracked\ntheirs\n");
        world.sh("sed -i s/tracked/mine/ tracked.txt; echo new > new.py");
        finish(call).gives("mine\ntheirs\nnew\n");
        world.run(&["undo", "--yes"]).says("tracked.txt has changed meanwhile, and stays");
        assert_eq!(world.read("tracked.txt"), "mine\ntheirs\n");
    });
}

#[test]
fn a_refusal_takes_nothing_back_and_is_no_success() {
    let world = World::brokered();
    world.write("src/objects/a.py", "a\n");
    world
        .exec_with(
            &["--allow-write", "tracked.txt"],
            "echo x >> tracked.txt; echo x 2>&- >> src/objects/a.py; true",
        )
        .exits(123)
        .says("blocked writing src/objects/a.py")
        .says("`skillcage undo ");
    assert_eq!(world.sh("cat tracked.txt src/objects/a.py"), "tracked\nx\na\n");
}

#[test]
fn what_a_killed_call_wrote_stays_and_can_be_undone() {
    in_each_view(|world| {
        let mut call =
            start(world, WRITE, "mv tracked.txt moved.txt; echo x | tee a.py b.py", "true");
        call.kill().and(call.wait()).unwrap();
        eventually(|| processes_with(&world.root.join("waiting").display().to_string()).is_empty());
        // A write within 300 ms of the call's last sign of life may be its own.
        world.sh("sleep 0.5; echo mine >> b.py");
        world.exec("true").exits(0).says("what a killed call wrote is still on the disk");
        world.run(&["undo", "--yes"]).exits(0).says("b.py has changed meanwhile");
        assert_eq!(world.sh("ls; cat tracked.txt b.py"), "b.py\ntracked.txt\ntracked\nx\nmine\n");
    });
}

#[test]
fn a_moved_file_is_not_lost_when_the_user_puts_another_in_its_place() {
    in_each_view(|world| {
        let call = start(world, WRITE, "mv tracked.txt moved.txt", "echo x >> tracked.txt");
        world.sh("echo mine > tracked.txt");
        finish(call).exits(0);
        world.run(&["undo", "--yes"]).says("moved.txt has changed meanwhile");
        assert_eq!(world.sh("cat tracked.txt moved.txt"), "mine\ntracked\n");

        world.write("moved.txt", "first\n");
        let call = start(world, WRITE, "mv moved.txt b.txt", "echo x >> moved.txt; rm b.txt");
        world.sh("echo mine > moved.txt");
        finish(call).exits(0);
        assert_ne!(world.sh("grep -rlx first ~/.local/state/skillcage/changes"), "");
    });
}

#[test]
fn an_open_file_keeps_its_inode_and_is_a_conflict() {
    let world = World::new();
    let mut log = std::fs::File::options().append(true).open(world.path("tracked.txt")).unwrap();
    world.exec("echo held >> tracked.txt").exits(123);
    world.run(&["apply", "--yes"]).exits(1).says("tracked.txt is open for writing");
    world.exec_with(WRITE, "echo live >> tracked.txt").gives("");
    world.run(&["undo", "--yes"]).says("stays as it is");
    log.write_all(b"later\n").unwrap();
    assert_eq!(world.read("tracked.txt"), "tracked\nlive\nlater\n");
}

#[test]
fn a_query_needs_no_grant_and_leaves_the_database_alone() {
    in_each_view(|world| {
        world.sh(
            "sqlite3 dev.db 'pragma journal_mode=wal; create table t(x); insert into t values(7)'",
        );
        world.exec("sqlite3 dev.db 'select * from t'").gives("7\n");
        world.exec("sqlite3 dev.db 'delete from t'").fails();
        assert_eq!(world.sh("sqlite3 dev.db 'select * from t'; ls dev.*"), "7\ndev.db\n");
    });
}

#[test]
fn a_protected_file_gets_only_content_that_the_repository_has_had() {
    in_each_view(|world| {
        world.sh("for v in 1 2; do echo v$v > CLAUDE.md; git add .; git commit -qm $v; done");
        world.exec_with(WRITE, "git show HEAD~:CLAUDE.md > CLAUDE.md").gives("");
        let call = start(
            world,
            WRITE,
            "exec 3>> CLAUDE.md; cat CLAUDE.md; echo planted >&3",
            "cat CLAUDE.md",
        );
        assert_eq!(world.read("CLAUDE.md"), "v1\n");
        finish(call)
            .exits(123)
            .prints("v1\nv1\nplanted\n")
            .says("changed CLAUDE.md, a protected path");
        assert_eq!(world.read("CLAUDE.md"), "v1\n");
        world.run(&["apply", "--yes"]).exits(0);
        world.exec_with(WRITE, "rm CLAUDE.md").exits(123);
        assert_eq!(world.read("CLAUDE.md"), "v1\nplanted\n");
    });
}

#[test]
fn a_move_removes_no_source_unless_its_target_arrives() {
    in_each_view(|world| {
        world.write("locales/auth.json", "words");
        world.sh("git add . && git commit -qm words; echo mine > notes.txt; mkdir ~/backup");
        world.exec_with(WRITE, "mv locales i18n && cat i18n/auth.json").gives("words");
        world.exec("cat i18n/auth.json").gives("words");
        world.exec_with(WRITE, "mv notes.txt CLAUDE.md").exits(123);
        world.exec_with(WRITE, "mkdir -p ~/backup; mv notes.txt ~/backup/").fails();
        assert_eq!(world.read("notes.txt"), "mine\n");
        world.exec_with(WRITE, "mv notes.txt b.txt; echo more >> b.txt").gives("");
        world.write("notes.txt", "another");
        world.run(&["undo", "--yes"]).exits(0);
        assert_eq!(world.read("b.txt"), "mine\nmore\n");
    });
}

#[test]
fn a_new_secret_is_the_skills_until_the_user_saves_it() {
    in_each_view(|world| {
        world.exec_with(WRITE, "echo K= > .env; cat .env").gives("K=\n");
        world.exec("cat .env; true > /dev/null").gives("K=\n");
        let call = start(world, WRITE, "cat .env", "cat .env; echo x >> .env");
        world.sh(&format!("echo K={CANARY} > n; mv n .env"));
        finish(call).fails().omits(CANARY).says("a secret file");
        assert_eq!(world.read(".env"), format!("K={CANARY}\n"));
    });
}

#[test]
fn a_temporary_file_needs_no_grant_and_does_not_vanish_unsaid() {
    let world = World::brokered();
    world.exec("touch run.lock; echo x > a.tmp; mv a.tmp report.md").gives("");
    world.exec("echo x > notes.tmp").exits(123).says("removed notes.tmp");
    assert_eq!(world.sh("ls"), "report.md\ntracked.txt\n");
}

#[test]
fn a_granted_path_in_the_home_arrives_however_it_is_written() {
    in_each_view(|world| {
        for mode in [&[][..], WRITE] {
            let flags = [
                mode,
                &[
                    "--allow-write",
                    "~/out.txt",
                    "--allow-write",
                    "~/new/dir",
                    "--allow-write",
                    "~/.config/t.json",
                ],
            ]
            .concat();
            world.sh("rm -rf ~/out.txt ~/new ~/.config/t.json");
            let line = "cp tracked.txt ~/out.txt && echo x > ~/out.txt && test -f ~/out.txt && \
                        mkdir -p ~/new/dir && echo y > ~/new/dir/f && echo z > $TMPDIR/t && mv $TMPDIR/t ~/.config/t.json";
            world.exec_with(&flags, line).gives("");
            assert_eq!(world.sh("cat ~/out.txt ~/new/dir/f ~/.config/t.json"), "x\ny\nz\n");
            world.exec_with(&flags, "cat ~/out.txt; rm ~/out.txt").gives("x\n");
            assert!(!world.exists("~/out.txt"));
        }
    });
}

#[test]
fn data_in_tmp_arrives_and_code_does_not() {
    in_each_view(|world| {
        for flags in [&[][..], WRITE] {
            let dir = tempfile::Builder::new()
                .make_in("/tmp", |_| Ok(()))
                .unwrap()
                .into_temp_path()
                .to_path_buf();
            let shown = dir.display().to_string().replace("/.tmp", "/data");
            world
                .exec_with(flags, &format!("mkdir {shown}x && echo {{}} > {shown}x/a.json"))
                .gives("");
            world
                .exec_with(flags, &format!("ls {shown}x; cat {shown}x/a.json"))
                .gives("a.json\n{}\n");
            world.exec_with(flags, &format!("echo x > {shown}x/json.py")).fails();
            assert_eq!(world.sh(&format!("ls {shown}x; rm -r {shown}x")), "a.json\n");
        }
    });
}

#[test]
fn moving_a_folder_of_the_home_opens_nothing_that_is_shown_in_it() {
    let mut world = World::new();
    world.sh("mkdir ~/.work && cp -a . ~/.work/app");
    world.cwd = world.path("~/.work/app");
    let call = start(
        &world,
        WRITE,
        "mv ~/.work ~/.moved",
        "cat ~/.moved/app/.env; echo x >> ~/.moved/app/tracked.txt",
    );
    world.write("~/.work/app/.env", CANARY);
    finish(call).omits(CANARY);
    assert_eq!(world.read("~/.work/app/tracked.txt"), "tracked\n");
}

/// Answers each question at a terminal of its own.
fn at_terminal(world: &World, line: &str, answers: &[&str]) -> Ran {
    let program = r#"
import os, pty, sys
answers = sys.argv[3:]
pid, terminal = pty.fork()
if pid == 0: os.execv(sys.argv[1], [sys.argv[1], "exec", "any", "-c", sys.argv[2]])
seen, asked = b"", 0
while True:
    try: seen += os.read(terminal, 4096)
    except OSError: break
    if seen.count(b"[No/") > asked: os.write(terminal, answers[asked].encode() + b"\n"); asked += 1
print(seen.decode(), "questions:", asked); sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"#;
    Ran::of(
        world.command("python3").args(["-c", program]).arg(world.binary()).arg(line).args(answers),
    )
}

#[test]
fn a_person_is_asked_once_at_the_moment_of_the_write() {
    let world = World::brokered();
    let line = "echo x >> tracked.txt; echo x > new.py";
    at_terminal(&world, line, &["n"])
        .fails()
        .says("wants to change tracked.txt")
        .says("questions: 1");
    assert_eq!(world.sh("git status --porcelain"), "");
    at_terminal(&world, line, &["y"]).exits(0).says("questions: 1");
    assert_eq!(world.sh("cat tracked.txt new.py"), "tracked\nx\nx\n");
    at_terminal(&world, "git commit -qam x; git config core.pager more", &["a", "y"])
        .exits(0)
        .says("it sets core.pager to more");
    world.exec("git tag v1").gives("");
    assert_eq!(world.sh("git config core.pager; git tag"), "more\nv1\n");
}
