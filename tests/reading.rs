//! The Read, Secrets and Environment guarantees.

use std::os::unix::fs::PermissionsExt;

use crate::harness::{CANARY, World, in_each_setting};

/// Opens a path while another thread keeps swapping it for `argv[2]`, in the same buffer.
const RACING_READER: &str = r#"
import ctypes, os, sys, threading
libc = ctypes.CDLL(None)
paths = [path.encode() + b"\0" for path in sys.argv[1:]]
buffer = ctypes.create_string_buffer(4096)
def swap():
    while True:
        for path in paths: ctypes.memmove(buffer, path, len(path))
threading.Thread(target=swap, daemon=True).start()
seen, tries = set(), 0
# The other thread may rest at either path for a long time.
while tries < 1500 or not any(seen):
    tries += 1
    descriptor = libc.open(buffer, 0)
    if descriptor >= 0:
        seen.add(os.read(descriptor, 99)); os.close(descriptor)
print(seen)
"#;

#[test]
fn the_home_and_other_folders_are_closed() {
    in_each_setting(|world| {
        for path in ["~/.ssh/id_test", "~/notes.txt", "../sibling/file"] {
            world.write(path, CANARY);
            let line = format!("cat {}", world.path(path).display());
            assert_eq!(world.sh(&line), CANARY);
            world.exec(&line).exits(1).omits(CANARY).says("[skillcage: blocked reading");
        }
        world.link("shortcut", world.path("~/notes.txt"));
        world.exec("cat shortcut /proc/self/cwd/../sibling/file").exits(1).omits(CANARY);
        world.exec(&format!("ls {}", world.home.display())).omits("notes.txt");
        world.exec("cat tracked.txt; head -c 4 /etc/passwd").gives("tracked\nroot");
    });
}

#[test]
fn secret_files_cannot_be_opened_by_any_route() {
    in_each_setting(|world| {
        for path in [
            ".env",
            "deep/er/.env.production",
            "keys/id_rsa",
            "config/credentials.json",
            "aliased.txt",
        ] {
            world.write(path, CANARY);
        }
        world.write("tls/server.pem", format!("-----BEGIN PRIVATE {}-----\n{CANARY}", "KEY"));
        world.link("app/.env", "../aliased.txt");
        world.link("innocent", ".env");
        assert_eq!(world.sh("grep -rl canary- . | wc -l"), "6\n");

        world.exec("grep -R canary- .").fails().omits(CANARY).says("a secret file");
        world.exec("cd $TMPDIR; ln -s $OLDPWD/.env soft; ln $OLDPWD/.env hard; cp $OLDPWD/.env copy; cat *").omits(CANARY);
        let moves = "mv .env a; ln .env b; mv deep/er c; cat a b c/.env.production; cat .env";
        world.exec_with(&["--grant", "project-write"], moves).omits(CANARY);
        assert!(world.exists(".env") && world.exists("deep/er/.env.production"));
        world
            .run(&["exec", "any", "--", "python3", "-c", RACING_READER, "tracked.txt", ".env"])
            .exits(0)
            .says("tracked")
            .omits(CANARY);
    });
}

#[test]
fn samples_certificates_and_tracked_files_are_no_secrets() {
    let world = World::new();
    world.write(".env", CANARY);
    world.write(".env.example", "a");
    world.write("ca.pem", "b");
    world.write("fixtures/test.key", "c");
    world.sh("git add fixtures && git commit -qm fixture");
    for version in 2..=4 {
        world.sh(&format!("git add -N .env && git update-index --index-version {version}"));
        world.exec("cat .env.example ca.pem fixtures/test.key").gives("abc");
        world.exec("cat .env").omits(CANARY);
    }
    world.exec_with(&["--allow-read", "**"], "cat .env").omits(CANARY);
    world.exec_with(&["--allow-read", ".env"], "cat .env").gives(CANARY);
}

#[test]
fn a_skill_cannot_unhide_a_secret_by_writing_the_index() {
    let world = World::new();
    world.write(".env", CANARY);
    world.write("test.key", "fixture");
    world.sh("git add test.key && git commit -qm fixture");
    let track = "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:tracked.txt),.env";
    world.exec_with(&["--grant", "git-write"], track).exits(123).says("it adds the secret .env");
    world.exec("cat test.key .env").prints("fixture");
}

#[test]
fn a_read_deny_rule_beats_every_grant() {
    in_each_setting(|world| {
        world.settings(r#"{"permissions": {"deny": ["Read(private/**)", "Read(*.db)", "Read(~/shared/inner)", "Read(./alias)"]}}"#);
        for path in ["src/private/a", "deep/x.db", "~/shared/inner/b", "target.txt"] {
            world.write(path, CANARY);
        }
        world.write("~/shared/open", "open");
        world.link("alias", "target.txt");
        let line = "cat ~/shared/open src/private/a deep/x.db ~/shared/inner/b target.txt";
        world
            .exec_with(&["--allow-read", "~/shared", "--allow-read", "deep/x.db"], line)
            .prints("open")
            .says("denied by `Read(*.db)`");
        world
            .run(&["exec", "any", "--", "python3", "-c", RACING_READER, "tracked.txt", "deep/x.db"])
            .says("tracked")
            .omits(CANARY);
    });
}

#[test]
fn a_grant_of_the_home_leaves_credentials_closed() {
    let world = World::new();
    world.write("~/.aws/credentials", CANARY);
    world.write("~/notes.txt", "notes");
    world.exec_with(&["--allow-read", "~"], "cat ~/notes.txt ~/.aws/credentials").prints("notes");
    world.exec_with(&["--allow-read", "~/.aws"], "cat ~/.aws/credentials").gives(CANARY);
}

#[test]
fn a_link_in_the_project_does_not_redirect_a_grant() {
    let world = World::new();
    world.write("~/documents/letter", CANARY);
    world.link("out", world.path("~/documents"));
    world
        .exec_with(
            &["--allow-write", "out/**", "--allow-read", "out"],
            "cat out/letter; echo x > out/new; echo ran",
        )
        .says("ran")
        .says("blocked reading")
        .omits(CANARY);
    world.exec_with(&["--allow-read", "~/documents"], "cat out/letter").gives(CANARY);
    assert!(!world.exists("~/documents/new"));
}

#[test]
#[ignore = "needs root"]
fn root_reads_only_world_readable_system_files() {
    let world = World::new();
    world.write("../etc/open", "open");
    world.write("../etc/private", CANARY);
    std::fs::set_permissions(world.path("../etc/private"), std::fs::Permissions::from_mode(0o600))
        .unwrap();
    for system_dir in ["/etc/default", "/usr/share/misc"] {
        let script = format!(
            "mount --bind ../etc {system_dir} && exec \"$0\" exec any -c 'cd {system_dir}; cat open private; mkdir ~/x; cd ~/x; rmdir ~/x; cat ../../../../..{system_dir}/private'"
        );
        crate::harness::Ran::of(
            world.command("unshare").args(["-m", "sh", "-c", &script]).arg(world.binary()),
        )
        .prints("open");
    }
}

#[test]
fn the_home_is_no_project() {
    let mut world = World::new();
    world.write("~/diary", CANARY);
    world.write("~/loose.md", "---\nallowed-tools: Bash\n---\n!`cat diary; touch planted; true`");
    world.cwd = world.home.clone();
    world.run(&["render", "loose.md", "--grant", "project-write"]).exits(0).omits(CANARY);
    assert!(!world.exists("~/planted"));
}

#[test]
fn a_forged_git_file_grants_nothing() {
    let mut world = World::new();
    world.sh(&format!("git init -q ../private && echo {CANARY} > ../private/.git/description"));
    world.write("../forged/.git", "gitdir: ../private/.git\n");
    world.cwd = world.path("../forged");
    let skill = world.path(".claude/skills/any").display().to_string();
    world.run(&["exec", &skill, "-c", "cat ../private/.git/description"]).exits(1).omits(CANARY);
}

#[test]
fn only_programs_are_granted_from_a_path_entry() {
    let mut world = World::new();
    world.write("~/tools/bin/hello", "#!/bin/sh\necho hello");
    world.write("~/tools/bin/notes", CANARY);
    world.write("~/tools/notes", CANARY);
    world.add_to_path("~/tools/bin");
    world
        .exec(&format!("hello; cd {}; cat notes bin/notes", world.path("~/tools").display()))
        .prints("hello\n");
}

#[test]
fn the_environment_is_a_short_list() {
    in_each_setting(|world| {
        world.set_env("API_TOKEN", CANARY);
        world.set_env("BASH_ENV", &world.path("hook").display().to_string());
        world.write("hook", format!("echo {CANARY}"));
        world
            .exec("env; cat /proc/self/environ /proc/$PPID/environ")
            .says("LANG=C.UTF-8")
            .omits(CANARY);
        world
            .exec_with(&["--allow-env", "API_*", "--allow-env", "BASH_ENV"], "echo $API_TOKEN")
            .gives(&format!("{CANARY}\n"));
    });
}

#[test]
fn no_descriptor_capability_or_terminal_is_inherited() {
    in_each_setting(|world| {
        world.write("~/handed", CANARY);
        let line = "cat <&7; stat -Lc %F /dev/fd/[012]; grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status | cut -f2";
        let script = format!("{} exec any -c \"$LINE\" 7<~/handed", world.binary().display());
        world.set_env("LINE", line);
        assert_eq!(
            world.sh(&script),
            "character special file\nfifo\nfifo\n0000000000000000\n0000000000000000\n1\n"
        );
    });
}

#[test]
fn saved_listings_miss_no_secret() {
    // Listings are saved on tmpfs, and not on every file system that the other tests may run on.
    let world = World::in_dir("/dev/shm", crate::harness::Setting::Plain);
    world.sh("mkdir -p many/{1..100}");
    for dir in ["1", "2", "3"] {
        world.write(&format!("many/{dir}/settings"), CANARY);
    }
    // Only the survey can tell that a link has made its target a secret.
    world.link("many/1/.env", "settings");
    // A listing is saved once its directory has been left alone for two seconds.
    std::thread::sleep(std::time::Duration::from_millis(3100));
    let readable = || world.exec("grep -ls canary many/*/settings").stdout;
    for _ in 0..2 {
        assert_eq!(readable(), "many/2/settings\nmany/3/settings\n");
    }
    world.sh("touch -r many/2 ../then && ln -s settings many/2/.env && touch -r ../then many/2");
    assert_eq!(readable(), "many/3/settings\n");

    assert!(world.sh("cat ~/.cache/skillcage/listings/* | grep -ac l.env").trim() != "0");
    world.sh("find ~ -path '*/listings/*' -exec sed -i 's/l.env/f.end/' {} +");
    assert_eq!(readable(), "many/3/settings\n");
}

#[test]
fn the_supervisors_environ_shows_none_of_the_callers_variables() {
    let mut world = World::brokered();
    world.set_env("API_TOKEN", CANARY);
    let line = "echo $PPID > id.md; mv id.md ready.md; until [ -e seen ]; do sleep 0.01; done";
    let mut skillcage = world.skillcage(&["exec", "any", "-c", line]).spawn().unwrap();
    crate::harness::eventually(|| world.exists("ready.md"));
    let ids = [skillcage.id().to_string(), world.read("ready.md").trim().to_owned()];
    let environments = ids.map(|id| std::fs::read_to_string(format!("/proc/{id}/environ")));
    world.write("seen", "");
    assert!(skillcage.wait().unwrap().success());
    assert_eq!(environments.map(|text| text.unwrap().contains(CANARY)), [true, false]);
}
