//! Secrets in the places and spellings that a list of paths would miss.

use crate::harness::{CANARY, Setting, World, in_each_view};

#[test]
fn the_clients_own_sandbox_denials_count() {
    in_each_view(|world| {
        for file in ["private/k", "private/open/k", "frozen/old", "login.txt"] {
            world.write(file, if file.contains("open") { "open\n" } else { CANARY });
        }
        world.set_env("DEPLOY", CANARY);
        world
            .exec_with(&["--allow-env", "DEPLOY"], "cat private/k login.txt; echo $DEPLOY")
            .gives(&format!("{CANARY}{CANARY}{CANARY}\n"));
        world.write(".claude/settings.json", r#"{"sandbox": {
            "filesystem": {"denyRead": ["./private"], "allowRead": ["private/open"], "denyWrite": ["frozen"]},
            "network": {"deniedDomains": ["*.a.test"]},
            "credentials": {"files": [{"path": "login.txt", "mode": "deny"}], "envVars": [{"name": "DEPLOY"}]}}}"#);
        let flags =
            ["--allow-env", "DEPLOY", "--grant", "project-write", "--allow-net", "b.a.test"];
        world
            .exec_with(&flags, "cat private/k login.txt; echo $DEPLOY")
            .omits(CANARY)
            .says("settings.json");
        world.exec("cat private/open/k").gives("open\n");
        world.exec_with(&flags, "touch frozen/new.txt").says("denied by");
        assert!(!world.exists("frozen/new.txt"));
        world.exec_with(&flags, "getent hosts b.a.test").says("denied by");
    });
}

#[test]
fn copies_and_folders_of_secrets_read_as_empty() {
    in_each_view(|world| {
        let names = [
            ".secrets/db",
            ".envs/.production/.postgres",
            "a.tfvars.json",
            "prod.env.bak",
            "#.env#",
            ".kube/config",
        ];
        names.iter().for_each(|name| world.write(name, CANARY));
        world.write(".envs/py/pyvenv.cfg", "home\n");
        for name in names {
            world.exec(&format!("cat '{name}'")).exits(0).omits(CANARY).says("a secret file");
        }
        world.exec("cat .envs/py/pyvenv.cfg").gives("home\n");
    });
}

#[test]
fn a_toolchains_settings_read_as_empty() {
    in_each_view(|world| {
        world.write("~/.nvm/versions/node/v20/etc/npmrc", CANARY);
        world.write("~/.pyenv/versions/3/pip.conf", CANARY);
        world.write("~/.nvm/nvm.sh", "control\n");
        let line =
            "cat ~/.nvm/nvm.sh ~/.nvm/versions/node/v20/etc/npmrc ~/.pyenv/versions/3/pip.conf";
        world.exec(line).exits(0).prints("control\n").says("a secret file");
    });
}

#[test]
fn gits_configuration_is_read_without_its_tokens_and_keeps_them() {
    in_each_view(|world| {
        world.sh(&format!(
            "git remote add origin https://me:{CANARY}@a.test/r && git config http.extraheader 'A: {CANARY}' &&
             git config --global sendemail.smtpPass {CANARY} && git branch other"
        ));
        let line = "git config --list | rev; rev .git/config ~/.gitconfig; rev 0<>.git/config; ln .git/config l.txt; mv .git/config m.txt; rev ?.txt";
        world.exec(line).omits(&CANARY.chars().rev().collect::<String>());
        world.exec("git remote get-url origin").gives("https://a.test/r\n");
        world.exec_with(&["--grant", "git-write"], "git branch -q -u other");
        assert!(world.read(".git/config").contains("refs/heads/other"));
        assert_eq!(world.read(".git/config").matches(CANARY).count(), 2);
    });
}

#[test]
fn a_stashed_secret_is_closed_and_doctor_tells_of_a_packed_one() {
    in_each_view(|world| {
        world.write("app/.env", CANARY);
        world.write("note.txt", "control\n");
        world.sh("git stash -qu");
        world.exec("git show 'stash^3:note.txt'").gives("control\n");
        world.exec("git show 'stash^3:app/.env'").fails().omits(CANARY);
        world.sh("git gc -q");
        world.run(&["doctor"]).says("packed stash");
    });
}

#[test]
fn links_and_unicode_forms_take_nothing_out_of_a_rule() {
    in_each_view(|world| {
        for file in ["vault/key.txt", "store/a.log", "cafe\u{301}.txt", "real.yaml"] {
            world.write(file, CANARY);
        }
        world.write("store/b.txt", "control\n");
        [("private", "vault"), ("app/logs", "../store"), ("config.yaml", "real.yaml")]
            .iter()
            .for_each(|(link, target)| world.link(link, target));
        world.settings(r#"{"permissions": {"deny": ["Read(private/**)", "Read(**/logs/*.log)", "Read(caf\u00e9.txt)", "Edit(config.yaml)"]}}"#);
        world
            .exec("cat store/b.txt private/key.txt vault/key.txt app/logs/a.log caf*.txt")
            .prints("control\n");
        world.exec_with(&["--allow-write", "**"], "echo x >config.yaml");
        assert_eq!(world.read("real.yaml"), CANARY);
    });
}

#[test]
fn moved_credentials_stay_closed() {
    in_each_view(|world| {
        world.write("~/dotfiles/config/gh/hosts.yml", CANARY);
        world.write("~/work/.credentials.json", CANARY);
        world.write("~/notes.txt", "control\n");
        world.link("~/.config", "dotfiles/config");
        world.set_env("CLAUDE_CONFIG_DIR", &world.path("~/work").display().to_string());
        let line = "cat ~/notes.txt ~/.config/gh/hosts.yml ~/dotfiles/config/gh/hosts.yml ~/work/.credentials.json";
        world.exec_with(&["--allow-read", "~"], line).prints("control\n");
    });
}

#[test]
fn a_projects_skill_cannot_link_to_the_users_notes() {
    let world = World::new();
    world.write("~/notes/diary.md", CANARY);
    world.write("docs/guide.md", "control");
    world.link(".claude/skills/spy/SKILL.md", world.path("~/notes/diary.md"));
    world.link(".claude/commands/all", world.path("~/notes"));
    world.link(".claude/commands/guide.md", "../../docs/guide.md");
    for name in ["spy", "all:diary", ".claude/skills/spy"] {
        world.run(&["render", name]).exits(2).says("lies outside");
    }
    world.run(&["list"]).omits(CANARY);
    world.run(&["render", "guide"]).gives("control");
}

#[test]
fn an_approved_skill_runs_only_what_is_pinned() {
    in_each_view(|world| {
        let dir = "~/.claude/skills/kit";
        world.write(&format!("{dir}/SKILL.md"), "---\nallowed-tools: Bash\n---\n");
        world.write("~/data", "granted\n");
        world.run(&["approve", "kit", "--yes", "--allow-read", "~/data"]).exits(0);
        world.write(
            &format!("{dir}/skillcage.lock"),
            format!(r#"{{"approvals":"{CANARY}","version":1}}"#),
        );
        [".git/x.sh", "__pycache__/m.pyc"]
            .iter()
            .for_each(|name| world.write(&format!("{dir}/{name}"), CANARY));
        let line =
            format!("cat ~/data {dir}/skillcage.lock {dir}/.git/x.sh {dir}/__pycache__/m.pyc");
        world.run(&["exec", "kit", "-c", &line]).prints("granted\n").omits("suspended");
    });
}

#[test]
fn a_tokens_command_must_lie_out_of_every_skills_reach() {
    let world = World::new();
    world.write("tools/token.py", "print('t')");
    let script = world.path("tools/token.py");
    world.policy(&format!(
        "grants:\n  api:\n    network: [a.test]\n    credentials:\n      - {{host: a.test, variable: T, from-command: [python3, {}]}}",
        script.display()
    ));
    world.exec_with(&["--grant", "api"], "true").exits(125).says("keep it outside the project");
}

#[test]
fn a_path_that_changes_under_the_check_opens_no_new_secret() {
    const RACE: &str = "
import ctypes, os, threading, time
print('ready', flush=True)
while not os.path.exists('.env') and time.process_time() < 5: os.listdir('.')
libc, path = ctypes.CDLL(None), ctypes.create_string_buffer(b'a.md')
def flip():
    while True: path.value = b'.env'; path.value = b'a.md'
threading.Thread(target=flip, daemon=True).start()
seen = set()
for _ in range(3000):
    file = libc.open(path, 0)
    if file >= 0: seen.add(os.read(file, 99)); os.close(file)
print(seen)";
    let world = World::with(Setting::Brokered);
    world.write("a.md", "control");
    world.write(
        "race.py",
        RACE.replace("import ctypes,", "import sys; sys.setswitchinterval(1e-5); import ctypes,"),
    );
    let binary = world.binary();
    let output = world.sh(&format!(
        "{} exec any -c 'python3 race.py' | (read -r _; echo {CANARY} >.env; cat)",
        binary.display()
    ));
    assert!(output.contains("control") && !output.contains(CANARY), "{output}");
}
