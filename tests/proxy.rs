//! Real clients against mock servers.

use std::io::Write;
use std::os::unix::net::UnixListener;

use crate::harness::{CANARY, World, example};
use crate::online::{GITHUB, Online, WEB};

#[test]
fn real_clients_reach_a_granted_host() {
    let online = Online::new();
    let line = r#"curl -sS https://web.test/ http://web.test/
        python3 -c 'import urllib.request as u; print(u.urlopen("https://web.test/").read().decode(), end="")'
        node -e 'fetch("https://web.test/").then(r => r.text()).then(t => process.stdout.write(t))'
        git clone -q https://web.test/o/r.git "$TMPDIR/r" && cat "$TMPDIR/r/tracked.txt""#;
    online.exec(WEB, line).gives("hello\nhello\nhello\nhello\ntracked\n");
    online.0.run(&["audit"]).says("web.test").says("/o/r.git/git-upload-pack");
}

#[test]
fn the_pull_request_summary_needs_one_grant() {
    let online = Online::new();
    let skill = example("pr-summary");
    online.run(&["render", &skill]).exits(1).omits("mended").says("--grant github-read");
    online
        .run(&[&["render", &skill], GITHUB].concat())
        .exits(0)
        .says("+a mended line")
        .says("Looks right")
        .omits("[skillcage:");
    assert!(online.seen().contains(&format!("POST api.github.com /graphql token {CANARY}")));
    assert!(!online.0.read("~/.local/state/skillcage/audit.jsonl").contains(CANARY));
}

#[test]
fn github_read_only_reads() {
    let online = Online::new();
    online.exec(GITHUB, "git ls-remote origin main").exits(0).says("refs/heads/main");
    for (line, note) in [
        ("gh api graphql -f query='mutation { star }'", "only GraphQL queries"),
        ("gh api -X DELETE repos/o/r", "no grant has that method"),
        ("gh api -H 'X-HTTP-Method-Override: DELETE' repos/o/r", "could change what it asks for"),
        ("curl -f 'https://api.github.com/graphql?query=mutation'", "no grant has that method"),
        ("git push origin HEAD:other", "blocked POST github.com/o/r.git/git-receive-pack"),
    ] {
        online.exec(GITHUB, line).fails().says(note);
    }
    online
        .exec(&[GITHUB, &["--allow-net", "*.github.com"]].concat(), "gh api -X DELETE repos/o/r")
        .fails()
        .says("routes of its own grant");
    assert!(
        online.seen().lines().all(|line| line.starts_with("GET github.com /o/r.git/info/refs")),
        "{}",
        online.seen()
    );
    online.0.run(&["audit", "--denied"]).says("DELETE");
    online
        .exec(&["--allow-net", "github.com"], "git push -q https://github.com/o/r.git HEAD:other")
        .exits(0);
}

#[test]
fn an_enterprise_host_has_the_same_grant() {
    let mut online = Online::new();
    online.0.policy("grants: {ghe: {github-read: ghe.test}}");
    online.0.set_env("GH_ENTERPRISE_TOKEN", "enterprise-token");
    online.exec(&["--grant", "ghe"], "gh pr diff 7 -R o/r").exits(0).says("+a mended line");
    online
        .exec(&["--grant", "ghe"], "gh api graphql -f query='mutation { a }'")
        .fails()
        .says("only GraphQL queries");
    assert!(
        online.seen().contains("/api/v3/repos/o/r/pulls/7 token enterprise-token")
            && !online.seen().contains(CANARY)
    );
}

#[test]
fn nothing_but_the_granted_host_and_port_is_reached() {
    let online = Online::new();
    for (line, note) in [
        ("curl https://other.test/", "--allow-download other.test"),
        ("curl https://web.test:8443/", "--allow-net web.test:8443"),
        ("curl -L https://web.test/away", "--allow-download other.test"),
        ("curl -f -H 'Host: other.test' https://web.test/", "Host header names another host"),
        ("curl -k https://203.0.113.99/", "--allow-download 203.0.113.99"),
        (
            "python3 -c 'import socket as s; s.socket(type=s.SOCK_DGRAM).sendto(b\"x\", (\"203.0.113.3\", 443))'",
            "only TCP",
        ),
    ] {
        online.exec(WEB, line).fails().says(note);
    }
    let any = ["--allow-net", "*.test"];
    online
        .exec(&any, "curl -f http://inner.test/")
        .fails()
        .says("resolves to the local address 127.0.0.2:80");
    online.exec(&any, "curl -f https://uncertified.test/").fails().says("certificate");
    assert_eq!(online.seen(), "GET web.test /away None\n");
    online
        .exec(&["--allow-net", "web.test:8443"], "curl -sS https://web.test:8443/")
        .gives("hello\n");
}

#[test]
fn the_token_goes_only_to_its_host_and_never_comes_back() {
    let online = Online::new();
    let flags = [GITHUB, WEB, &["--allow-env", "GH_*"]].concat();
    let line = r#"env; cat "$SSL_CERT_FILE"
        for url in https://api.github.com http://api.github.com https://web.test; do curl -si -H "Authorization: token $GH_TOKEN" $url/echo; done
        curl -s -u "me:$GH_TOKEN" https://api.github.com/echo"#;
    online
        .exec(&flags, line)
        .exits(0)
        .says("x-echo: token ***********")
        .says("Basic ********")
        .omits(CANARY)
        .omits("PRIVATE")
        .omits("private key");
    let seen = online.seen();
    assert_eq!(
        seen.lines().map(|line| line.contains(CANARY)).collect::<Vec<_>>(),
        [true, false, false, false],
        "{seen}"
    );
}

#[test]
fn a_token_comes_from_a_file_or_a_command_and_its_lack_is_named() {
    let online = Online::new();
    online.0.write("~/token", "from-the-file\n");
    let send = r#"curl -fsS -H "Authorization: Bearer $KEY" https://web.test/v1/a"#;
    let with = |source: &str| {
        online.0.policy(&format!("grants: {{api: {{routes: [{{host: web.test, paths: [/v1/*]}}], credentials: [{{host: web.test, variable: KEY, {source}}}]}}}}"));
        online.exec(&["--grant", "api"], send)
    };
    with("from-file: ~/token").gives("hello\n");
    with("from-command: [echo, from-the-command]").gives("hello\n");
    with("from-env: [UNSET]").fails().says("there is no token in UNSET");
    assert_eq!(
        online.seen(),
        "GET web.test /v1/a Bearer from-the-file\nGET web.test /v1/a Bearer from-the-command\n"
    );
}

#[test]
fn the_users_own_proxy_is_used() {
    let mut online = Online::new();
    online.0.set_env("HTTPS_PROXY", "http://me:pw@localhost:3128");
    online.0.set_env("http_proxy", "http://localhost:3128");
    online
        .exec(&["--allow-net", "web.test"], "curl -sS https://web.test/ http://web.test/a")
        .gives("hello\nhello\n");
    assert_eq!(
        online.seen(),
        "CONNECT web.test:443 web.test:443 Basic bWU6cHc=\nGET web.test / None\nGET web.test http://web.test/a None\n"
    );
}

#[test]
fn a_cache_persists_for_one_skill_only() {
    let world = World::new();
    world.skill("other", "allowed-tools: Bash", "");
    world.policy(
        "allow: {grants: [mirror]}\ngrants: {mirror: {cache: [STORE], set-env: {MIRROR: here}}}",
    );
    world.exec(r#"mkdir -p "$STORE" && echo $MIRROR > "$STORE/a""#).gives("");
    let path = world.exec(r#"printf %s "$STORE/a""#).stdout;
    world.exec(&format!("cat {path}")).gives("here\n");
    world.run(&["exec", "other", "-c", &format!("cat {path}")]).fails().prints("");
}

#[test]
fn one_unix_socket_can_be_granted() {
    let world = World::new();
    for name in ["~/granted", "~/other"] {
        let listener = UnixListener::bind(world.path(name)).unwrap();
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|mut stream| drop(stream.write_all(b"hi")))
        });
    }
    world.policy("grants: {daemon: {sockets: [~/granted]}}");
    let connect = |name| {
        format!(
            "import socket as s; c = s.socket(s.AF_UNIX); c.connect({:?}); print(c.recv(2))",
            world.path(name)
        )
    };
    world.python(&["--grant", "daemon"], &connect("~/granted")).gives("b'hi'\n");
    world.python(&["--grant", "daemon"], &connect("~/other")).fails().says("Unix socket");
    world.policy("grants: {daemon: {sockets: [~/granted]}}\nceiling: {grants: []}");
    world.python(&["--grant", "daemon"], &connect("~/granted")).exits(126);
}
