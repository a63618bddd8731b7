//! What becomes of a call's changes: applied, held or dropped.

use crate::harness::{CANARY, World, in_each_view};

const WRITE: &[&str] = &["--grant", "project-write"];

#[test]
fn inert_output_is_applied_and_can_be_undone() {
    in_each_view(|world| {
        world
            .exec("mkdir out && echo a > out/report.md && echo b > table.csv")
            .gives("")
            .says("created");
        assert_eq!(world.sh("cat out/report.md table.csv"), "a\nb\n");
        world.run(&["undo", "--yes"]).exits(0);
        assert_eq!(world.sh("ls"), "tracked.txt\n");
    });
}

#[test]
fn nothing_that_runs_later_lands_unasked() {
    in_each_view(|world| {
        world.write("app/main.c", "");
        world.sh("git add . && git commit -qm app");
        for line in [
            "touch json.py",
            "touch package.json",
            "touch requirements.txt",
            "install -m 755 tracked.txt run.md || ! rm run.md",
            "mkdir ./--checkpoint=1",
            "mkdir ./-x && touch ./-x/a.md",
            "touch '$(id).txt'",
            "mkdir app/conda-meta && touch app/conda-meta/a.md",
            "touch app/CACHEDIR.TAG",
            "git init -q app",
            "ln -s tracked.txt link.md",
        ] {
            world.exec(line).fails();
            assert_eq!(
                world.sh("git status --porcelain --ignored; ls . app"),
                ".:\napp\ntracked.txt\n\napp:\nmain.c\n",
                "{line}"
            );
            world.run(&["discard"]);
        }
    });
}

#[test]
fn a_folder_of_caches_is_not_removed_unasked() {
    in_each_view(|world| {
        world.write("data/.cache/model", "mine");
        world.exec("rm -rf data").fails();
        assert_eq!(world.read("data/.cache/model"), "mine");
    });
}

#[test]
fn a_mark_does_not_open_a_folder_to_a_broad_grant() {
    in_each_view(|world| {
        world.write("app/.env", CANARY);
        world.exec_with(WRITE, "touch app/pyvenv.cfg").fails();
        world.run(&["discard"]);
        world.write("app/pyvenv.cfg", "");
        world.exec_with(WRITE, "rm app/.env");
        assert_eq!(world.read("app/.env"), CANARY);
    });
}

#[test]
fn a_link_is_judged_by_where_it_leads_on_the_real_disk() {
    let world = World::new();
    world.write("~/history", CANARY);
    world
        .exec_with(
            WRITE,
            "ln -sf $PWD/tracked.txt ~/other; ln -s ~/other a.md; ln -s tracked.txt b.md",
        )
        .says("which is closed");
    assert_eq!(["a.md", "b.md"].map(|path| world.exists(path)), [false, true]);
}

#[test]
fn a_held_change_is_seen_by_nobody_until_it_is_applied() {
    let world = World::new();
    world.skill("other", "allowed-tools: Bash", "");
    world.exec("echo edited > tracked.txt").exits(123);
    world.exec("cat tracked.txt").exits(0).prints("tracked\n").says("skillcage apply");
    world.run(&["exec", "other", "--", "cat", "tracked.txt"]).gives("tracked\n").omits("apply");
    let listed = world.run(&["changes", "--format", "json"]).exits(0).json();
    assert_eq!(listed[0]["status"], "held");
    world.run(&["changes", listed[0]["id"].as_str().unwrap()]).says("-tracked\n+edited\n");
    world.run(&["apply"]).fails();
    assert_eq!(world.read("tracked.txt"), "tracked\n");
    world.run(&["apply", "--yes"]).exits(0);
    assert_eq!(world.read("tracked.txt"), "edited\n");
}

#[test]
fn a_cache_reaches_the_project_only_with_project_write() {
    in_each_view(|world| {
        world.write("__pycache__/m.pyc", "mine");
        world.exec("echo theirs > __pycache__/m.pyc; echo new > __pycache__/n.pyc; true").exits(0);
        assert_eq!(world.sh("cat __pycache__/*"), "mine");
        world.exec_with(WRITE, "echo theirs > __pycache__/m.pyc").gives("");
        assert_eq!(world.read("__pycache__/m.pyc"), "theirs\n");
    });
}

#[test]
fn a_skill_has_a_lasting_home_terminals_and_sockets_in_tmp() {
    in_each_view(|world| {
        world.exec("mkdir -p ~/.cache/tool && echo 41 > ~/.cache/tool/n").gives("");
        world.exec("cat ~/.cache/tool/n; script -qec 'echo hi' /dev/null").gives("41\nhi\r\n");
        assert!(!world.exists("~/.cache/tool"));
        let program = "import os, socket as s\npath = os.environ['TMPDIR'] + '/s'\n\
                       x = s.socket(s.AF_UNIX); x.bind(path); x.listen(); s.socket(s.AF_UNIX).connect(path)";
        world.python(&[], program).gives("");
    });
}

#[test]
fn a_server_is_reached_from_its_own_call() {
    let program = "import socket as s\nx = s.create_server(('127.0.0.1', 0))\n\
                   s.create_connection(x.getsockname()).send(b'hi'); print(x.accept()[0].recv(2))";
    World::new().python(&[], program).gives("b'hi'\n");
}

#[test]
fn a_long_summary_hides_no_removal() {
    let world = World::new();
    world
        .exec("touch a{1..9}.py; rm tracked.txt")
        .exits(123)
        .says("removed tracked.txt")
        .says("and created 3 more");
}
