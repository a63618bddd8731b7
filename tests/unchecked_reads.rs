//! An ordinary user's call leaves its reads to the mounts and Landlock, and still reads no secret.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::harness::{CANARY, Ran, Setting, World, is_root};

const LIVE: &[&str] = &["--grant", "project-write"];
const ENDED: &str = "a secret file appeared";
/// Only the broker closes this file, so it tells which way reads go.
const IS_UNCHECKED: &str = "head -c0 /proc/interrupts";

fn ordinary_user() -> World {
    World::with(if is_root() { Setting::OrdinaryUser } else { Setting::Plain })
}

/// Runs `line`, and has the user run `meanwhile` when the line has printed its first.
fn exec_meanwhile(world: &World, flags: &[&str], line: &str, meanwhile: impl FnOnce()) -> Ran {
    let line = format!("{IS_UNCHECKED} && echo started; {line}");
    let mut command =
        world.skillcage(&[&["exec", "any", "--timeout", "30", "-c", &line], flags].concat());
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut first = String::new();
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut first).unwrap();
    assert_eq!(first, "started\n");
    meanwhile();
    child.wait_with_output().unwrap().into()
}

/// The reader prints the secret, writes it into the project and stores it for its next call.
#[test]
fn a_secret_that_races_a_reader_never_gets_out_of_a_preview() {
    let reader = "while :; do for f in .env sub/new/id_rsa; do read -r s 2>/dev/null <$f &&
        { echo $s; echo $s >out.txt; echo $s >~/.kept; echo $s >$TMPDIR/$s; exit; }; done; done";
    std::thread::scope(|scope| {
        for secret in [".env", "sub/new/id_rsa"] {
            scope.spawn(move || {
                let world = ordinary_user();
                world.write("sub/a", "");
                let plant = || world.write(secret, format!("{CANARY}\n"));
                for _ in 0..500 {
                    let _ = std::fs::remove_file(world.path(".env"));
                    let _ = std::fs::remove_dir_all(world.path("sub/new"));
                    exec_meanwhile(&world, &[], reader, plant).says(ENDED).omits(CANARY);
                }
                assert_eq!(
                    world.sh(&format!(
                        "grep -rl {CANARY} . ~ $TMPDIR; find $TMPDIR -name '{CANARY}'"
                    )),
                    format!("./{secret}\n")
                );
                assert!(world.sh(reader).contains(CANARY));
            });
        }
    });
}

#[test]
fn a_secret_that_appears_or_is_replaced_ends_a_live_call() {
    let cases = [
        ("true", "echo $S > .env"),
        ("echo old > .env", "echo $S > new; mv new .env"),
        ("echo K= > .env; git add .env; git commit -qm placeholder", "echo $S > .env"),
        ("mkdir ../outside", "echo $S > ../outside/.env; mv ../outside moved"),
    ];
    for (before, meanwhile) in cases {
        let mut world = ordinary_user();
        world.set_env("S", CANARY);
        world.sh(before);
        let reader =
            format!("until grep -s {} .env moved/.env; do : > busy.txt; done", &CANARY[..3]);
        exec_meanwhile(&world, LIVE, &reader, || drop(world.sh(meanwhile)))
            .says(ENDED)
            .omits(CANARY);
    }
}

#[test]
fn a_calls_own_secret_and_the_users_ordinary_file_end_nothing() {
    for flags in [LIVE, &["--allow-write", "**"]] {
        let world = ordinary_user();
        let line = "mkdir -p a/b; echo own > a/b/.env; sed -i s/own/mine/ a/b/.env; until ls | grep -q go; do :; done; cat a/b/.env";
        let ran = exec_meanwhile(&world, flags, line, || world.write("go", ""));
        ran.exits(0).prints("mine\n");
    }
}

#[test]
fn a_live_call_reads_what_it_has_written_outside_the_project_and_nothing_else_there() {
    let world = ordinary_user();
    let name = format!("/tmp/{}", world.root.file_name().unwrap().display()).replace("/.", "/");
    world.sh(&format!("echo {CANARY} > {name}-users.txt"));
    world.write("CLAUDE.md", "old\n");
    world.write("~/notes.txt", "notes\n");
    let line = format!(
        "{IS_UNCHECKED} && mkdir {name} && echo a > {name}/a.txt && mv {name}/a.txt {name}.txt && echo b > {name}/b.txt &&
        echo c >> ~/notes.txt && echo d >> CLAUDE.md && sed -i s/old/new/ CLAUDE.md &&
        cat {name}.txt {name}/b.txt ~/notes.txt CLAUDE.md; cat {name}-users.txt"
    );
    let ran = world.exec_with(&[LIVE, &["--allow-write", "~/notes.txt"]].concat(), &line);
    ran.prints("a\nb\nnotes\nc\nnew\nd\n")
        .says(&format!("--allow-read {name}-users.txt"))
        .omits(CANARY);
    world
        .exec_with(
            LIVE,
            &format!("cat {name}.txt && rm -r {name} {name}.txt && ls /tmp | grep -c tmp"),
        )
        .prints("a\n0\n");
    assert_eq!(world.read("CLAUDE.md"), "old\n");
    world.sh(&format!("rm {name}-users.txt"));
}

#[test]
fn closed_files_keep_their_notes_and_git_its_filtered_settings() {
    let world = ordinary_user();
    world.settings(r#"{"permissions": {"deny": ["Read(denied.txt)"]}}"#);
    world.write(".env", CANARY);
    world.write("denied.txt", CANARY);
    world.write("~/.nvm/versions/node/v22/etc/npmrc", CANARY);
    world.sh(&format!("git config --global remote.o.url https://me:{CANARY}@a.test"));
    world.write(
        "read.sh",
        "cat .env ~/.nvm/versions/node/*/etc/npmrc; git config remote.o.url | rev; cat ~/private",
    );
    world.write("~/private", CANARY);
    let ran = world
        .exec(&format!("{IS_UNCHECKED} && sh read.sh; cat denied.txt 2>/dev/null"))
        .prints("tset.a//:sptth\n");
    ran.says(".env, a secret")
        .says("denied.txt: it is denied")
        .says("--allow-read ~/private")
        .omits(CANARY);
}

#[test]
#[ignore = "needs root"]
fn the_systems_files_that_only_this_user_may_read_stay_closed() {
    let world = ordinary_user();
    world.write("../system/app/private", CANARY);
    world.write("../system/closed/open", CANARY);
    world.write("../system/app/open", "public\n");
    world.sh("chmod 600 ../system/app/private; chmod 700 ../system/closed");
    let as_user = |command: std::process::Command| {
        let mut outer = std::process::Command::new("unshare");
        outer.args(["-m", "sh", "-c", r#"mount --bind ../system /opt && exec "$@""#, "sh"]);
        outer.arg(command.get_program()).args(command.get_args()).current_dir(&world.cwd);
        Ran::of(outer.env_clear().envs(world.env.iter().cloned()))
    };
    let line = "cat /opt/app/open /opt/app/private /opt/closed/open";
    let mut plain = world.command("sh");
    plain.args(["-c", line]);
    as_user(plain).prints(&format!("public\n{CANARY}{CANARY}"));
    as_user(world.skillcage(&["exec", "any", "-c", &format!("{IS_UNCHECKED} && {line}")]))
        .prints("public\n");
}

#[test]
fn a_large_ignored_folder_keeps_its_secrets_closed_without_being_walked() {
    for folder in ["node_modules", "data"] {
        let world = ordinary_user();
        world.write(".gitignore", folder);
        world.write(&format!("{folder}/a/7/.env"), CANARY);
        world.sh(&format!("mkdir -p {folder}/{{a,b}}/{{1..600}}"));
        let read = format!("cat {folder}/*/7/.env");
        crate::harness::eventually(|| {
            world.exec(&read).omits(CANARY);
            world.sh("cat ~/.cache/skillcage/listings/*.large; true").contains(folder)
        });
        world.exec(&read).says("a secret file").omits(CANARY);
        if folder == "data" {
            world.write("data/b/7/.env", CANARY);
            world.exec(&read).says("data/b/7/.env").omits(CANARY);
        }
    }
}

#[test]
fn a_token_that_git_gets_during_a_call_does_not_get_out() {
    for flags in [&[], LIVE] {
        let world = ordinary_user();
        let line = "until grep -q a.test .git/config; do :; done; rev .git/config | rev";
        let add = || drop(world.sh(&format!("git remote add o https://{CANARY}@a.test/r")));
        exec_meanwhile(&world, flags, line, add).says(ENDED).omits(CANARY);
    }
}

#[test]
fn a_deny_rule_for_a_file_that_may_yet_appear_beside_the_project_keeps_reads_checked() {
    let world = ordinary_user();
    world.write("~/data/a.txt", "open");
    let line = format!("cat ~/data/a.txt; {IS_UNCHECKED}");
    world.exec_with(&["--allow-read", "~/data"], &line).gives("open");
    world.write(".skillcage.yaml", "version: 1\ndeny: {read: [~/data/later.txt]}");
    world.exec_with(&["--allow-read", "~/data"], &line).prints("open").fails();
}
