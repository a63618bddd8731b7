//! What is stored for a project: showing it, freeing it, and the changes of earlier releases.

use crate::harness::{Ran, World};

#[test]
fn storage_is_shown_and_freed_but_for_held_changes() {
    let mut world = World::new();
    world.exec("head -c 3000000 /dev/urandom > ~/.cache-file; echo x > held.py").exits(123);
    world.exec_with(&["--grant", "project-write"], "rm tracked.txt").exits(0);
    let listed = world.run(&["storage", "--format", "json"]).exits(0).json();
    assert_eq!((&listed[0]["held_changes"], &listed[0]["other_changes"]), (&1.into(), &1.into()));
    assert!(listed[0]["skill_bytes"].as_u64().unwrap() >= 3_000_000);
    world.run(&["storage", "--free"]).fails();
    world.run(&["storage", "--free", "--yes"]).exits(0).says("freed 2 MiB");
    world.run(&["changes"]).says("held").omits("applied");
    world.cwd = world.home.clone();
    world.sh("rm -rf ../project");
    world.run(&["storage"]).says("project (deleted)");
    world.run(&["storage", "--free", "--held", "--yes"]).exits(0);
    world.run(&["storage"]).says("nothing is stored");
}

#[test]
fn what_a_deleted_project_has_stored_expires() {
    let mut world = World::new();
    world.exec("echo x > held.py").exits(123);
    world.cwd = world.path("~/other");
    std::fs::create_dir(&world.cwd).unwrap();
    world.sh("git init -q; cp -r ../../project/.claude .; rm -rf ../../project");
    for _ in 0..2 {
        world.sh("find ~/.local/state/skillcage/changes -exec touch -h -d '40 days ago' {} +");
        world.exec("true").exits(0);
    }
    world.run(&["storage"]).says("other").omits("deleted");
}

#[test]
fn a_moved_project_keeps_its_changes() {
    let mut world = World::new();
    world.exec("echo x >> tracked.txt").exits(123);
    world.sh("mv $PWD ../moved");
    world.cwd = world.root.join("moved");
    world.run(&["apply", "--yes"]).exits(0);
    assert_eq!(world.sh("cat tracked.txt"), "tracked\nx\n");
}

#[test]
fn one_damaged_change_locks_nobody_out() {
    let world = World::new();
    world.exec("echo x > a.py").exits(123);
    world.sh("for f in ~/.local/state/skillcage/changes/*/*/change.json; do echo { > $f; done");
    world.exec("echo x > b.py").exits(123);
    let warning = world.run(&["apply", "--yes"]).exits(0).stderr;
    let id = warning.split('`').nth(1).unwrap().rsplit(' ').next().unwrap();
    world.run(&["discard", id]).exits(0);
    world.run(&["changes"]).omits("damaged");
}

/// `tests/fixtures/version-1/make-changes` says what each project holds.
#[test]
fn the_changes_of_release_83bdad7_apply_and_undo() {
    let script = r#"mount -t tmpfs none /mnt && tar -C /mnt -xzf "$1" && export HOME=/mnt/home || exit
        cage() { "$0" "$@" >/dev/null 2>&1 || echo "$* failed"; }
        cd ~/joined; cage apply --yes; cat a.txt new/m.py; readlink link; ls; "$0" exec tool -c 'cat ~/.count'
        cage undo --yes; git status --porcelain
        cd ~/set-aside; cage apply --yes; cat a.txt b.txt
        cd ~/held-commit; git gc -q; cage apply --yes; git log --format='%s %D'; git status --porcelain; git fsck --no-dangling
        cage undo --yes; git log --all --format=%s; git status --porcelain
        cd ~/applied-commit; git gc -q; cage undo --yes; git log --format=%s; cat a.txt b.txt; git status --porcelain
        cd ~/rolled-back; "$0" changes | grep -c 'rolled back'"#;
    let (world, archive) = (
        World::new(),
        concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/version-1/changes.tar.gz"),
    );
    Ran::of(
        world
            .command("unshare")
            .args(["-Urm", "bash", "-c", script])
            .arg(world.binary())
            .arg(archive),
    )
    .prints(
        "one\ntwo\nthree\nx\na.txt\na.txt\nb.txt\nlink\nnew\n41\n\
         theirs\ntheirs\n\
         skill HEAD -> main, tag: v1\nfirst \nfirst\n\
         first\none\none\n\
         1\n",
    );
}
