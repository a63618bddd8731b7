//! What a download grant, a route, an answer and the ready-made grants let through, and what not.

use crate::harness::{CANARY, World, in_each_view};
use crate::online::Online;

#[test]
fn a_download_sends_no_body_and_no_other_method() {
    let online = Online::new();
    let flags = ["--allow-download", "web.test"];
    online.exec(&[], "curl -s https://web.test/").says("--allow-download web.test");
    online.exec(&[], "curl -sd x https://web.test/").says("--allow-net web.test");
    online
        .exec(&flags, "curl -s -X GET -d 123 -H 'Forwarded: host=b' https://web.test/requ%65st")
        .gives("GET /request 0 None None");
    online.exec(&flags, "curl -sf -d x https://web.test/").fails().says("--allow-net web.test");
    online.exec(&flags, "curl -sf -X get -d x https://web.test/").fails();
    assert!(!online.seen().contains("POST") && !online.seen().contains("get"));
}

#[test]
fn no_spelling_gets_a_mutation_past_a_general_route() {
    let online = Online::new();
    online.0.policy("grants: {g: {routes: [{host: web.test, methods: [POST], headers: [X-Key]}, {host: web.test, paths: [/graphql], graphql: queries}]}}");
    let post = |path: &str| {
        let body =
            r#"'{"query": "mutation { a }"}' -H 'Content-Type: application/json' -H 'X-Key: k'"#;
        online.exec(
            &["--grant", "g"],
            &format!("curl -sf --path-as-is -d {body} https://web.test{path}"),
        )
    };
    for path in ["/graphq%6c", "/x/../graphql", "/GraphQL/", "//graphql"] {
        post(path).fails().says("[skillcage: blocked POST");
    }
    post("/request").gives("POST /request 27 None k");
}

#[test]
fn a_flood_of_requests_adds_little_to_the_log() {
    let online = Online::new();
    let flood = "curl -s -d x \"http://web.test/$(printf %9000s | tr ' ' a)[1-400]\" >/dev/null";
    online.exec(&["--allow-download", "web.test"], flood).says("blocked POST");
    assert!(online.0.read("~/.local/state/skillcage/audit.jsonl").len() < 250_000);
}

#[test]
fn a_connection_waits_for_the_answer_at_a_terminal() {
    let online = Online::new();
    online.0.write("typing.py", "
import os, pty, sys
child, terminal = pty.fork()
if not child: os.execv(sys.argv[1], [sys.argv[1], 'exec', 'any', '-c', 'for h in web other ghe; do curl -sf https://$h.test/ || echo no-$h; done; echo end$?'])
seen, answers, answered = b'', sys.argv[2:], 0
while b'end0' not in seen:
    seen += os.read(terminal, 999)
    if seen.count(b'always] ') > answered: os.write(terminal, answers[answered].encode() + b'\\n'); answered += 1
os.waitpid(child, 0); print(seen.decode())");
    let first = online
        .sh("python3 typing.py $0 always once no")
        .says("wants to download from web.test")
        .says("no-ghe");
    assert_eq!(first.stdout.matches("hello").count(), 2);
    online.sh("python3 typing.py $0 no no").omits("from web.test").says("no-other").says("hello");
}

#[test]
fn github_write_pushes_a_branch_and_opens_a_pull_request_here_only() {
    let online = Online::new();
    online.0.sh("git remote set-url origin git@github.com:o/r.git; git clone -q --bare . ../net/repos/o/other.git");
    let flags = ["--grant", "github-write", "--grant", "github-read", "--grant", "git-write"];
    let work = "git switch -qc topic && git commit -q --allow-empty -m work && git push -qu origin topic &&
        gh pr create -t title -b body -H topic -B main && gh pr comment 7 -b note; env";
    online.exec(&flags, work).exits(0).says("o/r/pull/8").omits(CANARY).omits("[skillcage:");
    assert!(online.seen().contains("createPullRequest") && online.seen().contains("addComment"));
    assert_eq!(online.0.sh("git -C ../net/repos/o/r.git log -1 --format=%s topic"), "work\n");
    let elsewhere = r#"gh api graphql --input - <<<'{"query": "mutation { addComment }", "variables": {"input": {"subjectId": "PR_9"}}}'"#;
    for (line, note) in [
        ("git push origin HEAD:main", "other than the default"),
        (
            "git commit -q --amend --allow-empty -m other; git push -f origin topic",
            "would drop commits",
        ),
        (
            "git push origin HEAD:refs/heads/new; git switch -q main; git push -f origin main:new",
            "or the current one",
        ),
        (
            "cd $TMPDIR; git init -q n; cd n; git commit -q --allow-empty -m x; git push https://github.com/o/r.git HEAD:refs/heads/x",
            "of the project's own repository",
        ),
        ("git push origin :topic", "it deletes"),
        ("git push origin HEAD:refs/tags/v1", "other than the default"),
        ("git push https://github.com/o/other.git topic", "no grant has that method"),
        ("gh api -X PUT repos/o/r/pulls/7/merge", "no grant has that method"),
        (elsewhere, "not about a pull request of o/r"),
    ] {
        online.exec(&flags, line).fails().says(note);
    }
}

#[test]
fn a_commit_is_signed_and_the_key_stays_outside() {
    in_each_view(|world| {
        world.sh("mkdir ~/.ssh; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/key; git config --global commit.gpgsign true
            git config --global gpg.format ssh; git config --global user.signingkey ~/.ssh/key");
        let (commit, flags) = (
            "git commit -q --allow-empty -m signed",
            ["--grant", "git-write", "--grant", "git-sign"],
        );
        world.exec_with(&flags[..2], commit).fails().says("--grant git-sign");
        world.exec_with(&flags, commit).exits(0);
        world.sh("echo test@example.test $(cat ~/.ssh/key.pub) >~/signers; git -c gpg.ssh.allowedSignersFile=~/signers verify-commit HEAD");
        let other_use =
            "echo login >$TMPDIR/m; $(git config gpg.program) -Y sign $TMPDIR/m; cat ~/.ssh/key";
        world.exec_with(&flags, other_use).says("only commits and tags").omits("PRIVATE");
        let elsewhere = "cd $TMPDIR; git init -q r; cd r; git commit -q --allow-empty -m other";
        world.exec_with(&flags, elsewhere).fails().says("of this project's repository");
        let unrelated =
            "git symbolic-ref HEAD refs/heads/none; git commit-tree -S -m other main^{tree}";
        world.exec_with(&flags, unrelated).fails().says("of this project's repository");
        let logged = world.run(&["audit", "--event", "use", "--format", "json"]).stdout;
        assert!(logged.contains("signed") && !logged.contains("other"), "{logged}");
    });
}

#[test]
fn a_commit_is_signed_through_gpgs_agent() {
    let world = World::new();
    world.sh("gpg -q --batch --passphrase '' --quick-gen-key test@example.test ed25519");
    let ran = world.exec_with(
        &["--grant", "git-write", "--grant", "git-sign"],
        "git commit -qS --allow-empty -m signed",
    );
    let verdict = world.sh("git log -1 --format=%G?; gpgconf --kill gpg-agent");
    ran.exits(0);
    assert_eq!(verdict, "G\n");
}
