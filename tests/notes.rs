//! A denial never becomes a false fact, and a routine probe leaves no note.

use crate::harness::World;

#[test]
fn a_swallowed_error_still_leaves_a_note_after_its_own_injection() {
    let world = World::new();
    world.write(".env", "A=1");
    world.skill("probe", "", "A !`grep . .env || echo none`\nB !`echo fine`");
    world.run(&["render", "probe"]).exits(0).prints("A none\n[skillcage: blocked reading .env, a secret file, which reads as empty; allow it with --allow-read .env]\nB fine");
}

#[test]
fn the_private_home_does_not_pass_for_the_real_one() {
    let world = World::new();
    world.write("~/.config/tool/state file.json", "state");
    let grant = "--allow-read ~/.config/tool";
    world
        .inject("test -f ~/.config/tool/state\\ file.json || echo absent")
        .exits(0)
        .says("absent\n[skillcage:")
        .says(grant);
    world
        .python(&[], "import os; open(os.path.expanduser('~/.config/tool/state file.json'))")
        .exits(1)
        .says(grant);
    world
        .inject("sh -c 'test -f \"$HOME/.config/tool/state file.json\" || echo absent'")
        .exits(0)
        .says(grant);
    world.inject("cat ~/.config/other 2>/dev/null || echo absent").gives("absent");

    let granted =
        format!("{} exec any {grant} -c 'cat ~/.config/tool/*'", world.binary().display());
    assert_eq!(world.sh(&granted), "state");
}

#[test]
fn a_program_that_may_not_start_is_noted() {
    let world = World::new();
    world.write("../elsewhere/tool", "#!/bin/sh\necho ran");
    world
        .exec("../elsewhere/tool 2>/dev/null || echo missing")
        .prints("missing\n")
        .says("/elsewhere/tool; allow it with --allow-read");
    world.exec_with(&["--allow-read", "../elsewhere"], "../elsewhere/tool").gives("ran\n");
}

#[test]
fn routine_probes_leave_no_note() {
    let world = World::new();
    for name in [".bashrc", ".profile", ".inputrc", ".curlrc", ".sqliterc"] {
        world.write(&format!("~/{name}"), "");
    }
    world.write("module.py", "");
    world.sh("touch -d 2001-01-01 tracked.txt");
    let line = "{ bash -lc true; id -un; ls -l; git diff; git status; git describe --dirty --always; python3 -E -c 'import module'; \
                sqlite3 :memory: 'select 1'; curl --version; node -e 0; } >/dev/null; echo done";
    world.inject(line).gives("done");
    world.exec(line).gives("done\n").omits("held").omits("created");
}

#[test]
#[ignore = "needs root"]
fn root_is_told_when_another_users_mode_stops_it() {
    let world = World::new();
    world.sh("chown -R 1000 . && chmod 600 tracked.txt");
    world
        .exec("cat tracked.txt 2>/dev/null || echo none")
        .prints("none\n")
        .says("run skillcage as the project's owner");
}

#[test]
fn a_hostile_file_name_stays_on_one_line() {
    World::new().exec("touch $'a\\n\\e[2J]b'").exits(123).says("a\\n\\u{1b}[2J]b");
    let world = World::brokered();
    let ran = world.inject("touch $'a\\n\\e[2J]b' 2>/dev/null; for i in {1..50}; do : > $i; done 2>/dev/null; echo end").exits(0);
    assert!(ran.stdout.lines().count() <= 7, "{ran:?}");
    ran.says("a\\n\\u{1b}[2J]b").omits("\u{1b}");
}

#[test]
fn the_skills_home_does_not_pass_for_the_users() {
    crate::harness::in_each_view(|world| {
        world.write("~/letter.txt", "mine");
        world.exec("ls ~").omits("letter.txt").says("only folders within it");
        world.exec("echo a > ~/report.md").fails().says("--allow-write ~/report.md");
        world.exec("echo a > ~/.toolrc").gives("");
        world.exec("cat ~/.toolrc; ! cat ~/report.md").gives("a\n");
        assert!(!world.exists("~/report.md"));
    });
}
