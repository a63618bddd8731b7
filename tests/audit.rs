//! The audit log.

use std::process::Stdio;

use crate::harness::{CANARY, World};

const LOG: &str = "~/.local/state/skillcage/audit.jsonl";

#[test]
fn verify_names_the_first_edited_removed_or_reordered_record() {
    let world = World::new();
    (0..3).for_each(|number| drop(world.exec(&format!("echo word{number}")).exits(0)));
    world.run(&["audit", "verify"]).exits(0);
    let whole = world.read(LOG);
    let lines: Vec<_> = whole.split_inclusive('\n').collect();
    let picked = |order: &[usize]| order.iter().map(|&index| lines[index]).collect::<String>();
    for text in
        [whole.replace("word1", "other"), picked(&[0, 1, 3, 4, 5]), picked(&[0, 1, 3, 2, 4, 5])]
    {
        world.write(LOG, text);
        world.run(&["audit", "verify"]).exits(1).says("audit.jsonl:3");
    }
    world.write(LOG, picked(&[0, 1, 2, 3, 4]));
    world.run(&["audit", "verify"]).exits(1);
}

#[test]
fn nothing_runs_without_a_log() {
    let world = World::new();
    world.link(LOG, "/dev/full");
    world.exec("touch made").exits(125).says("audit log cannot be written");
    assert!(!world.exists("made"));
}

#[test]
fn secrets_are_masked() {
    let world = World::new();
    world.exec(&format!("echo https://me:{CANARY}@a.test")).exits(0);
    assert!(world.read(LOG).contains("masked password") && !world.read(LOG).contains(CANARY));
}

#[test]
fn an_injection_that_is_cancelled_still_has_its_denials_recorded() {
    let world = World::new();
    world.write("~/private", CANARY);
    let first =
        format!("cat {}; touch $TMPDIR/tried; sleep 100", world.path("~/private").display());
    world.skill(
        "two",
        "allowed-tools: Bash",
        &format!("!`{first}` !`until [ -e $TMPDIR/tried ]; do sleep 0.01; done; exit 7`"),
    );
    world.run(&["render", "two"]).exits(1).says("exit status 7");
    assert!(
        world.read(LOG).lines().any(|line| line.contains("cancelled") && line.contains("private"))
    );
}

#[test]
fn concurrent_runs_with_kills_leave_a_whole_log() {
    let world = World::new();
    std::thread::scope(|scope| {
        for lane in 0..20_u64 {
            let world = &world;
            scope.spawn(move || {
                for number in (0..10).map(|turn| lane * 10 + turn) {
                    let mut child = world
                        .skillcage(&["exec", "any", "-c", &format!("touch made-{number}.md")])
                        .stderr(Stdio::null())
                        .spawn()
                        .unwrap();
                    if number % 2 == 0 {
                        std::thread::sleep(std::time::Duration::from_millis(number * 7919 % 400));
                        child.kill().unwrap();
                    }
                    child.wait().unwrap();
                }
            });
        }
    });
    world.run(&["audit", "verify"]).exits(0);
    let (log, started) = (world.read(LOG), world.sh("ls made-*"));
    assert!(started.lines().count() >= 100);
    assert!(started.lines().all(|name| log.contains(&format!("touch {name}"))));
}
