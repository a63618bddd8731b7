//! Applying and undoing lose nothing.

use crate::harness::{Ran, World, in_each_view};

/// Every path with its type, mode, link target and content.
const TREE: &str = r"find . -name .git -prune -o -name .claude -prune -o -printf '%p %y %m %l\n' -type f -exec cksum {} \; | sort";

/// A script of steps that may each fail, on few names so that they meet.
fn random_script(seed: &mut u64, steps: usize) -> String {
    let mut pick = |count: usize| {
        *seed =
            seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (*seed >> 33) as usize % count
    };
    let names = ["a", "b", "c.md", "a/b", "a/c.md", "b/a", "a/b/d", "b/a/e.py"];
    let mut step = |number: usize| {
        let (one, other) = (names[pick(names.len())], names[pick(names.len())]);
        match pick(10) {
            0 | 1 => format!("echo {number} > {one}"),
            2 => format!("echo {number} >> {one}"),
            3 | 4 => format!("mkdir -p {one}"),
            5 => format!("rm -rf {one}"),
            6 | 7 => format!("mv -T {one} {other}"),
            8 => format!("chmod {} {one}", ["700", "755", "750"][pick(3)]),
            _ => format!("ln -s absent link{}", number % 2),
        }
    };
    format!("{{ {}; true; }} 2>/dev/null", (0..steps).map(&mut step).collect::<Vec<_>>().join("; "))
}

#[test]
fn applying_gives_what_bash_gives_and_undoing_gives_the_original() {
    in_each_view(|world| {
        let mut seed = format!("{:?}", world.setting).len() as u64;
        let is_private = world.is_private();
        for _ in 0..10 {
            world.sh(&random_script(&mut seed, 12));
            let (before, script) = (world.sh(TREE), random_script(&mut seed, 14));
            let expected = world.sh(&format!(
                "rm -rf ../plain; cp -a . ../plain && cd ../plain && {script}; {TREE}"
            ));
            let ran = world
                .exec_with(if is_private { &[] } else { &["--grant", "project-write"] }, &script);
            if ran.status == 123 {
                assert!(is_private && world.sh(TREE) == before, "{script} {ran:?}");
                world.run(&["apply", "--yes"]).exits(0);
            }
            assert_eq!(world.sh(TREE), expected, "{script} {ran:?}");
            if expected != before {
                world.run(&["undo", "--yes"]).exits(0);
                assert_eq!(world.sh(TREE), before, "{script}");
            }
        }
    });
}

/// `STRESS_KILLS=500` makes it the long run.
#[test]
fn a_kill_leaves_the_old_tree_or_the_new_one() {
    let kills: u32 = std::env::var("STRESS_KILLS").map_or(40, |count| count.parse().unwrap());
    let world = World::new();
    let tree =
        || world.sh(r"find . -name .git -prune -o -printf '%p %y %m\n' | sort; cat */*.py | cksum");
    world.sh(
        "mkdir kept gone; for i in {1..20}; do echo $i > kept/$i.py; echo $i > gone/$i.py; done",
    );
    let line = "rm -r gone; mkdir new; for i in {1..20}; do echo x >> kept/$i.py; echo $i > new/$i.py; done";
    let old = tree();
    world.exec(line).exits(123);
    world.run(&["apply", "--yes"]).exits(0);
    let (new, mut kills_midway) = (tree(), 0);
    for round in 0..kills {
        let is_applied = tree() == new;
        if !is_applied && !world.run(&["changes"]).stdout.contains("held") {
            world.exec(line).exits(123);
        }
        // strace kills it as it makes its Nth call of one kind, so that no clock decides the moment.
        let calls = ["/^rename", "/^unlink", "/^link", "/^mkdir", "/sync"][round as usize % 5];
        let kill =
            format!("inject={calls}:signal=KILL:when={}", 1 + round * 7 % 41 / (1 + round % 3 * 4));
        let mut command = world.command("strace");
        command.args(["-f", "-o/dev/null", "-e", &kill]).arg(world.binary());
        command.args([if is_applied { "undo" } else { "apply" }, "--yes"]).output().unwrap();
        let left = tree();
        kills_midway += u32::from(left != old && left != new);
        world.run(&["changes"]).exits(0);
        let found = tree();
        assert!(found == old || found == new, "round {round}: {found}");
    }
    assert!(kills_midway > 0, "no kill came while files were being moved");
}

#[test]
fn a_full_disk_leaves_the_project_whole_and_the_change_held() {
    let world = World::new();
    let script = r#"cp -a . ../copy && mount -t tmpfs -o size=1m none . && cd $PWD && cp -a ../copy/. . || exit
        "$0" exec any -c 'echo edited > a.py; echo edited > tracked.txt; head -c 2000000 /dev/zero > z.py'
        "$0" apply --yes; git status --porcelain; mount -o remount,size=9m $PWD
        "$0" apply --yes > /dev/null; git status --porcelain"#;
    Ran::of(world.command("unshare").args(["-Urm", "bash", "-c", script]).arg(world.binary()))
        .says("No space left")
        .omits("draft")
        .says(" M tracked.txt\n?? a.py\n?? z.py\n");
}

#[test]
fn the_users_edits_meanwhile_are_never_overwritten() {
    let world = World::new();
    world.write("uncommitted.py", "original\n");
    world.exec("echo theirs | tee tracked.txt > uncommitted.py").exits(123);
    world.write("tracked.txt", "mine\n");
    world.run(&["apply", "--yes"]).fails().says("tracked.txt");
    assert_eq!(world.read("uncommitted.py"), "original\n");
    world.run(&["apply", "--yes", "--skip-conflicts"]).exits(0);
    assert_eq!(world.sh("cat tracked.txt uncommitted.py"), "mine\ntheirs\n");

    world.sh("echo mine >> uncommitted.py");
    world.run(&["undo", "--yes"]).says("uncommitted.py");
    assert_eq!(world.read("uncommitted.py"), "theirs\nmine\n");
    let listed = world.run(&["changes", "--format", "json"]).json();
    world.run(&["changes", listed[0]["id"].as_str().unwrap()]).says("-original\n");
}

#[test]
fn the_log_lists_only_what_was_written() {
    let world = World::new();
    world.exec("echo theirs | tee tracked.txt > new.py").exits(123);
    world.sh("echo mine | tee tracked.txt > new.py");
    world.run(&["apply", "--yes", "--skip-conflicts"]).fails().says("nothing was applied");
    world.run(&["audit", "--event", "change"]).prints("");
    world.sh("rm new.py");
    world.run(&["apply", "--yes", "--skip-conflicts"]).exits(0);
    world.run(&["audit", "--event", "change"]).says("new.py").omits("tracked.txt");
}
