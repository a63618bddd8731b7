//! `mode: report`: who can set it, that work then goes as without skillcage, and what the log learns.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::harness::{CANARY, Setting, World, eventually};

pub fn records(world: &World, event: &str) -> Vec<Value> {
    let listed = world.run(&["audit", "--event", event, "--format", "json"]).exits(0).json();
    listed.as_array().unwrap().clone()
}

/// Answers every request with `hello`, and gives its port.
pub fn web_server() -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .for_each(drop);
            let _ = stream.write_all(
                b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\nconnection: close\r\n\r\nhello",
            );
        }
    });
    port
}

fn reporting() -> World {
    let world = World::new();
    world.policy("mode: report");
    world.write("~/notes.txt", CANARY);
    world
}

#[test]
fn only_the_user_or_the_administrator_can_switch_enforcement_off() {
    let read = |world: &World| world.exec("cat ~/notes.txt");
    let mut world = reporting();
    read(&world).gives(CANARY);
    world.run(&["doctor"]).exits(1).says("NOTHING is confined");
    let facts = world.run(&["doctor", "--format", "json"]).json();
    assert_eq!((&facts["policy"]["mode"], &facts["protected"]), (&json!("report"), &json!(false)));

    for managed in ["mode: enforce", "deny: {commands: [sudo *]}"] {
        world.managed_policy(managed);
        read(&world).omits(CANARY).says("`mode: report` does not count");
    }
    world.managed_policy("mode: report");
    world.policy("");
    read(&world).gives(CANARY);
    world.policy("mode: enforce");
    read(&world).omits(CANARY);

    world = reporting();
    world.policy("");
    world.write(".skillcage.yaml", "version: 1\nmode: report");
    world.run(&["trust", "--yes"]).exits(0);
    read(&world).omits(CANARY).says("counts only in the user's own policy");
    world.exec_with(&["--policy", ".skillcage.yaml"], "cat ~/notes.txt").omits(CANARY);
    world.write("config/skillcage/policy.yaml", "version: 1\nmode: report");
    world.link("~/linked", world.path("config"));
    for folder in [world.path("config"), world.path("~/linked"), "/proc/self/cwd/config".into()] {
        world.set_env("XDG_CONFIG_HOME", &folder.display().to_string());
        read(&world).omits(CANARY).says("counts only in the user's own policy");
    }
}

#[test]
fn commands_work_as_without_skillcage_and_the_log_has_what_they_lacked() {
    for setting in [Setting::Plain, Setting::OrdinaryUser, Setting::NoUserNamespaces] {
        let (mut world, port) = (World::with(setting), web_server());
        world.policy("mode: report\ndeny: {commands: [wc *]}");
        world.set_env("APP_MODE", "demo");
        world.write("~/data/a.txt", "a");
        world.write("~/.ssh/id_ed25519", CANARY);
        let line = format!(
            "cat ~/data/a.txt ~/.ssh/id_ed25519; echo $APP_MODE | wc -c; echo b >>tracked.txt; echo c >>~/.bashrc
            git commit -qam next; curl -s --resolve files.example.test:{port}:127.0.0.1 http://files.example.test:{port}/; exit 7"
        );
        world.exec(&line).exits(7).prints(&format!("a{CANARY}5\nhello")).omits("skillcage");
        assert_eq!(world.sh("git log --format=%s -1; cat ~/.bashrc"), "next\nc\n");

        let needs = records(&world, "need");
        assert!(needs[0]["refusals"][0].as_str().unwrap().contains("denied by `wc *`"));
        let need = &needs[1];
        assert_eq!(need["enforced"], false);
        assert_eq!(need["wanted"]["read"], json!(["~/data/a.txt"]), "{need}");
        assert_eq!(need["wanted"]["grants"], json!(["project-write", "git-write"]));
        assert_eq!(need["wanted"]["env"], json!(["APP_MODE"]));
        assert_eq!(
            need["wanted"]["network"],
            json!([format!("files.example.test:{port}"), format!("localhost:{port}")])
        );
        assert_eq!(need["credentials"], json!(["~/.ssh/id_ed25519"]));
        assert_eq!(need["guarded_writes"], json!(["~/.bashrc"]));
        world.run(&["audit", "verify"]).exits(0);
    }
}

#[test]
fn what_the_sandbox_would_allow_is_no_need() {
    let world = reporting();
    world.sh("touch tracked.txt -d yesterday");
    let line = "git status --short; git log -1; python3 -c 'import json, ssl'; echo a >new.md
        t=$(mktemp); echo a >$t; cat $t; rm $t; mkdir -p ~/.cache/tool; echo a >~/.cache/tool/state";
    world.exec(line).exits(0);
    assert_eq!(records(&world, "need"), [Value::Null; 0]);
    assert_eq!(records(&world, "outcome").len(), 1);
}

#[test]
fn a_host_is_named_behind_tls_and_behind_a_proxy() {
    let (world, port) = (reporting(), web_server());
    world.exec(&format!(
        "curl -s -m 1 --connect-to ::127.0.0.1:{port} https://secure.example.test/
        curl -s -m 1 -x 127.0.0.1:{port} https://behind.example.test/"
    ));
    assert_eq!(
        records(&world, "need")[0]["hosts"],
        json!(["behind.example.test", "localhost", "secure.example.test"])
    );
}

#[test]
fn what_the_client_would_refuse_by_itself_stays_refused() {
    let world = reporting();
    world.skill("loud", "allowed-tools: Bash(touch *)", "!`touch made`");
    world.skill("unruly", "name: unruly", "!`touch unruly`");
    world.policy("mode: report\nextends: no-shell");
    world.run(&["render", "unruly"]).exits(3);
    world.settings(r#"{"permissions": {"deny": ["Bash(touch *)"]}}"#);
    world.run(&["render", "loud"]).exits(3);
    assert!(!world.exists("made") && !world.exists("unruly"));
    world.settings("{}");
    world.run(&["render", "loud"]).exits(0);
    assert!(world.exists("made"));
}

#[test]
fn a_daemon_lives_on_and_a_timeout_still_ends_a_command() {
    let world = reporting();
    let daemon =
        "(until [ -e go ]; do sleep 0.01; done; echo late; cat ~/notes.txt >copy) & echo started";
    world.exec(daemon).gives("started\n");
    world.write("go", "");
    eventually(|| world.exists("copy") && world.read("copy") == CANARY);
    world.exec_with(&["--timeout", "0.2"], "sleep 600 & sleep 600").exits(124);
}

#[test]
fn a_program_that_raises_its_privileges_still_does() {
    let world = World::with(Setting::OrdinaryUser);
    world.policy("mode: report");
    let outside = tempfile::tempdir_in("/var/tmp").unwrap();
    let id = outside.path().join("id").display().to_string();
    let made =
        format!("cp /usr/bin/id {id} && chmod 4755 {id} && chmod 755 {}", outside.path().display());
    assert!(std::process::Command::new("sh").args(["-c", &made]).status().unwrap().success());
    world.exec(&format!("{id} -u; id -u")).gives("0\n65534\n");
    assert!(records(&world, "need")[0]["refusals"].to_string().contains("needs privileges"));
}

#[test]
fn a_trial_stays_confined() {
    let world = reporting();
    world.skill(
        "nosy",
        "allowed-tools: Bash",
        &format!("!`touch {}`", world.path("~/made").display()),
    );
    world.run(&["review", "nosy", "--run"]);
    assert!(!world.exists("~/made"));
    world.run(&["render", "nosy"]).exits(0);
    assert!(world.exists("~/made"));
}
