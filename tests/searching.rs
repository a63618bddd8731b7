//! Searches of the project, whose reads do not wait for the supervisor.

use std::process::Stdio;

use crate::harness::{CANARY, Ran, World, eventually, in_each_view, processes_with};

/// Makes `rg FILE` run a shell script, which can then look at its own run.
fn install_scripted_rg(world: &mut World) {
    world.sh("mkdir -p ~/.cargo/bin && cp /bin/sh ~/.cargo/bin/rg");
    world.add_to_path("~/.cargo/bin");
}

/// A folder that has only just changed counts as changed during the call.
fn settle(world: &World) {
    world.sh("sleep 0.05");
}

#[test]
fn only_a_line_that_stays_in_the_project_has_its_output_withheld() {
    in_each_view(|world| {
        install_scripted_rg(world);
        world.write("how", "if [ -f /dev/stdout ]; then echo withheld; else echo streamed; fi");
        settle(world);
        world.exec("rg how").gives("withheld\n");
        for line in [
            "rg how /usr",
            "rg how ../x",
            "rg how -f/usr/x",
            "rg how *",
            "rg how <how",
            "rg how; ls -d . >/dev/null",
            "wc --files=how >/dev/null 2>&1; rg how",
        ] {
            world.exec(line).prints("streamed\n");
        }
        for oddity in [
            "ln -s /usr odd",
            "ln -s /usr .git/objects/odd",
            "ln -s /proc/self/cwd/.git/../../../../../../../../usr odd",
            "mkfifo odd",
        ] {
            world.sh(oddity);
            settle(world);
            world.exec("rg how").gives("streamed\n");
            world.sh("rm -f odd .git/objects/odd");
        }
        world.write("nested", "rg how");
        settle(world);
        world.exec("rg nested").gives("streamed\n");
        world.sh("ln -s how inside && ln -s /bin/sh program");
        settle(world);
        world.exec("rg inside").gives("withheld\n");
    });
}

#[test]
fn a_search_gives_what_plain_bash_gives() {
    in_each_view(|world| {
        world.write("deep/notes.txt", "one\ntwo\n");
        world.write("tracked.txt", "two\n");
        settle(world);
        for line in [
            "git status --short",
            "git diff | tail -n 2",
            "grep -r two . | sort",
            "rg two | sort",
            "rg -c two deep missing 2>&1 | sort",
            "find deep -user nobody -o -name '*.txt'",
            "find deep -fstype none -o -name '*.txt'",
        ] {
            let expected = world.sh(line);
            assert!(!expected.is_empty());
            world.exec(line).gives(&expected);
            world.inject(line).says(expected.trim_end());
        }
        world.exec("grep -r absent deep").exits(1).prints("");
    });
}

#[test]
fn a_search_that_reads_its_input_gets_all_of_it() {
    let world = World::new();
    settle(&world);
    let line = format!("printf 'a\\nb\\n' | {} exec any -c 'grep -c .'", world.binary().display());
    assert_eq!(world.sh(&line), "2\n");
}

#[test]
fn a_search_with_more_output_than_is_withheld_loses_none() {
    let world = World::new();
    world.write("large.txt", format!("{}\n", "x".repeat(9999)).repeat(3500));
    settle(&world);
    let line =
        format!("{} exec any -c 'grep x large.txt || true' | wc -c", world.binary().display());
    assert_eq!(world.sh(&line), "35000000\n");
}

#[test]
fn a_search_notes_the_secrets_and_denied_files_that_it_meets() {
    in_each_view(|world| {
        world.write("app/.env", CANARY);
        settle(world);
        assert_eq!(world.sh("grep -rl canary- ."), "./app/.env\n");
        world.exec("grep -r canary- .").exits(1).omits(CANARY).says("a secret file");
        world.exec("rg -uu canary-").exits(1).omits(CANARY).says("app/.env");
        world.exec("grep -r tracked tracked.txt").gives("tracked\n");

        world.sh("git remote add origin https://user:canary-7f3a@example.test/a; ln -s .git/config shortcut");
        settle(world);
        world.exec("rg -L example.test shortcut .git/config").says("example.test/a").omits(CANARY);

        world.write("closed/plans.txt", CANARY);
        world.settings(r#"{"permissions": {"deny": ["Read(./closed/plans.txt)"]}}"#);
        settle(world);
        world.exec("rg canary- 2>/dev/null; true").omits(CANARY).says("closed/plans.txt");
    });
}

#[test]
fn a_secret_that_appears_during_a_search_is_not_passed_on() {
    in_each_view(|world| {
        install_scripted_rg(world);
        let marker = format!("waits-{}", std::process::id());
        world.write(
            "app/waits",
            "until [ -e app/.env ]; do :; done; read x <app/.env; echo \"got $x\"",
        );
        settle(world);
        let mut command =
            world.skillcage(&["exec", "any", "-c", &format!("rg app/waits {marker}")]);
        let running = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        eventually(|| !processes_with(&format!("rg\0app/waits\0{marker}")).is_empty());
        world.write("../new", format!("{CANARY}\n"));
        std::fs::rename(world.path("../new"), world.path("app/.env")).unwrap();
        let output = running.wait_with_output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), "got \n");
        assert!(String::from_utf8_lossy(&output.stderr).contains("a secret file"));
    });
}

#[test]
#[ignore = "needs root"]
fn no_search_is_led_to_a_private_file_of_the_system() {
    let world = World::new();
    world.write("../system/private", CANARY);
    world.write("../system/open", "public\n");
    world.sh("chmod 600 ../system/private; touch private open; git add private open");
    let search = |line: &str| {
        settle(&world);
        let script = r#"mount --bind ../system /usr/share/misc && exec "$0" exec any -c "$1""#;
        Ran::of(
            world.command("unshare").args(["-m", "sh", "-c", script]).arg(world.binary()).arg(line),
        )
    };
    search("grep -r . /usr/share/misc").says("public").omits(CANARY);
    world.link("system", "/usr/share/misc");
    search("rg -L .").says("public").omits(CANARY);
    world.sh("rm system; git config core.worktree /usr/share/misc");
    search("git grep .").says("public").omits(CANARY);
    world.sh("git config -f .git/config --unset core.worktree; git config filter.x.clean 'cat /usr/share/misc/*; true'; echo '* filter=x' >.gitattributes; echo a >open");
    search("git diff").says("public").omits(CANARY);
}

#[test]
fn a_search_that_runs_out_of_time_keeps_its_output() {
    let mut world = World::new();
    install_scripted_rg(&mut world);
    world.write("endless", "echo started; while :; do :; done");
    settle(&world);
    world.exec_with(&["--timeout", "1"], "rg endless").exits(124).says("started");
}
