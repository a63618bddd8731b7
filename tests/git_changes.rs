//! What git writes is checked, applied and undone.

use crate::harness::{World, in_each_view};

const BOTH: &[&str] = &["--grant", "git-write", "--grant", "project-write"];

#[test]
fn a_commit_moves_a_branch_of_any_name_and_can_be_undone() {
    in_each_view(|world| {
        world.sh("git switch -qc feature/objects && ln -s tracked.txt link");
        world
            .exec_with(
                BOTH,
                "echo more >> tracked.txt && git add . && git commit -qm second && git tag v1",
            )
            .gives("");
        assert_eq!(
            world.sh("git log --format=%s v1; git status --porcelain; git log -1 --format=%s"),
            "second\nfirst\nsecond\n"
        );
        world.run(&["undo", "--yes"]).exits(0);
        assert_eq!(
            world.sh("git log --all --format=%s; git status --porcelain"),
            "first\n?? link\n"
        );
    });
}

#[test]
fn a_submodule_and_known_attributes_can_be_committed() {
    in_each_view(|world| {
        world.write(".gitattributes", "*.txt text\n");
        world.sh("git clone -q . ../lib && git -c protocol.file.allow=always submodule -q add ../lib lib; git add . && git commit -qm lib");
        world.exec_with(BOTH, "echo x | tee tracked.txt > lib/tracked.txt; git -C lib commit -qam inner && git commit -qam outer").gives("");
        assert_eq!(
            world.sh("git -C lib log -1 --format=%s; git log -1 --format=%s"),
            "inner\nouter\n"
        );
    });
}

#[test]
fn git_write_brings_in_nothing_that_runs_or_misleads() {
    let add = |mode: &str, path: &str| {
        format!(
            "git update-index --add --cacheinfo {mode},$(echo /etc | git hash-object -w --stdin),{path} && git commit -qm x"
        )
    };
    in_each_view(|world| {
        for line in
            [&add("100644", "CLAUDE.md"), &add("120000", "link"), "git replace --graft HEAD HEAD"]
        {
            world.exec_with(BOTH, line).fails();
            assert_eq!(
                world.sh("git log --all --format=%s; git status --porcelain; ls .git/objects/pack"),
                "first\n",
                "{line}"
            );
            world.run(&["discard"]);
        }
    });
}

#[test]
fn a_lock_of_gits_own_stops_the_whole_change_and_nothing_else() {
    let world = World::new();
    world.exec("echo more >> tracked.txt && git commit -qam second").exits(123);
    world.write(".git/index.lock", "");
    world.run(&["apply", "--yes"]).fails().says("git has locked it");
    assert_eq!(world.sh("git log --format=%s; cat tracked.txt"), "first\ntracked\n");
    world.sh("rm .git/index.lock");
    world.run(&["changes"]).exits(0).says("held");
    world.run(&["apply", "--yes"]).exits(0);
    assert_eq!(world.sh("git log --format=%s; git status --porcelain"), "second\nfirst\n");
}
