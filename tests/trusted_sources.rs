//! A policy's `approve` and `block`, against repositories that the tests publish.

use serde_json::json;

use crate::harness::{CANARY, Ran, World};

const READER: &str = "---\nallowed-tools: Bash(cat *)\n---\n!`cat ~/notes.txt`\n";
const COPY: &str = "~/.claude/plugins/cache/market/kit/1";

/// `../acme/skills` has a plugin, which is installed as Claude Code does it.
fn with_marketplace() -> (World, String) {
    let world = World::new();
    world.write("~/notes.txt", CANARY);
    world.write("../acme/skills/plugins/kit/.claude-plugin/plugin.json", r#"{"name": "kit"}"#);
    world.write("../acme/skills/plugins/kit/skills/reader/SKILL.md", READER);
    world.write("../acme/skills/plugins/kit/skills/reader/guard.txt", "keep");
    world.sh("cd ../acme/skills && git init -q && git add . && git commit -qm first");
    let address = format!("file://{}/acme/skills", world.root.display());
    world.write(
        "~/.claude/plugins/known_marketplaces.json",
        json!({"market": {"source": {"source": "git", "url": address}}}).to_string(),
    );
    install(&world);
    (world, address)
}

/// Copies what is checked out there.
fn install(world: &World) {
    let commit = world.sh(&format!(
        "rm -rf {COPY} ~/.local/state/skillcage/sources/*.failed; mkdir -p {COPY}; cd ../acme/skills; cp -r plugins/kit/. {COPY}; git rev-parse HEAD"
    ));
    let installed = json!([{"installPath": world.path(COPY), "gitCommitSha": commit.trim()}]);
    world.write(
        "~/.claude/plugins/installed_plugins.json",
        json!({"plugins": {"kit@market": installed}}).to_string(),
    );
}

fn publish(world: &World, flags: &str) {
    world.sh(&format!(
        "cd ../acme/skills; date +%N >plugins/kit/stamp; git add .; git {flags} commit -qm next"
    ));
    install(world);
}

fn trust(world: &World, more: &str) {
    world.policy(&format!(
        "approve:\n  - source: {}/acme/*\n    allow: {{read: [~/notes.txt]}}\n    {more}",
        world.root.display()
    ));
}

fn read(world: &World) -> Ran {
    world.run(&["render", "kit:reader"])
}

#[test]
fn what_a_trusted_repository_has_published_is_approved_in_each_version() {
    let (world, _) = with_marketplace();
    read(&world).omits(CANARY);
    trust(&world, "");
    world.sh("cd ../acme/skills; echo later >plugins/kit/later; git add .; git commit -qm later");
    read(&world).says(CANARY);
    publish(&world, "");
    read(&world).says(CANARY);
    world.sh("mv ../acme ../offline");
    read(&world).says(CANARY);
}

#[test]
fn a_copy_that_differs_or_is_from_another_branch_is_not() {
    let (world, _) = with_marketplace();
    trust(&world, "");
    for change in ["echo x >>guard.txt", "rm guard.txt", "touch more", "ln -s ~/notes.txt link"] {
        install(&world);
        world.sh(&format!("cd {COPY}/skills/reader; {change}"));
        read(&world).omits(CANARY).says("is not approved as part of");
    }
    world.sh("cd ../acme/skills; git switch -qc stranger");
    publish(&world, "");
    world.sh("cd ../acme/skills; git switch -q main");
    read(&world).omits(CANARY).says("differ from those on the trusted branch");
    trust(&world, "branch: stranger");
    read(&world).says(CANARY);
}

#[test]
fn a_folder_cannot_just_claim_a_trusted_origin() {
    let (world, address) = with_marketplace();
    trust(&world, "");
    world.write("~/.claude/skills/fake/SKILL.md", format!("{READER}More.\n"));
    world.sh(&format!(
        "cd ~/.claude/skills/fake; git init -q; git add .; git commit -qm a; git remote add origin {address}
        git update-ref refs/remotes/origin/HEAD HEAD"
    ));
    world.run(&["render", "fake"]).omits(CANARY).says("is not approved as part of");
    world.run(&["add", &format!("{address}#:plugins/kit/skills/reader"), "--yes"]).exits(0);
    world.run(&["render", "reader"]).says(CANARY);
}

#[test]
fn neither_gits_settings_nor_a_projects_files_stand_in_for_the_trusted_repository() {
    let (mut world, address) = with_marketplace();
    trust(&world, "");
    read(&world).says(CANARY);
    world.sh("mkdir state; cp -r ~/.local/state/skillcage state");
    world.sh(&format!(
        "git clone -q ../acme/skills ../fork; cd ../fork; echo x | tee plugins/kit/more {COPY}/more; git add .; git commit -qm more
        git config --global url.file://$PWD.insteadOf {address}"
    ));
    read(&world).omits(CANARY).says("insteadOf");
    world.sh(&format!("rm {COPY}/more"));
    read(&world).says(CANARY);
    world.set_env("XDG_STATE_HOME", "/proc/self/cwd/state");
    read(&world).omits(CANARY).says("lies in the project");
}

#[test]
fn a_signature_by_a_listed_key_can_be_required() {
    let (world, _) = with_marketplace();
    world.sh("for name in listed other; do ssh-keygen -q -t ed25519 -N '' -f ../$name; done");
    let signing = |key: &str| {
        format!(
            "-c gpg.format=ssh -c commit.gpgsign=true -c user.signingkey={}/{key}",
            world.root.display()
        )
    };
    trust(&world, &format!("signed-by: [{}]", world.read("../listed.pub").trim()));
    read(&world).omits(CANARY).says("not signed by a listed key");
    publish(&world, &signing("other"));
    read(&world).omits(CANARY).says("not signed by a listed key");
    publish(&world, &signing("listed"));
    read(&world).says(CANARY);
    trust(&world, &format!("signed-by: [{}]", world.read("../other.pub").trim()));
    read(&world).omits(CANARY);
}

#[test]
fn a_block_beats_every_approval() {
    let (world, address) = with_marketplace();
    let copy = world.path(COPY).display().to_string();
    trust(&world, "");
    world.run(&["approve", &copy, "--yes"]).exits(0);
    let digest = world.run(&["review", &copy, "--format", "json"]).json()["digest"].clone();
    for entry in [format!("digest: {digest}"), format!("source: {address}")] {
        world.managed_policy("");
        read(&world).says(CANARY);
        world.managed_policy(&format!("block:\n  - {entry}\n    reason: it leaks"));
        read(&world)
            .exits(3)
            .omits(CANARY)
            .says("blocked by /etc/skillcage/policy.yaml:3: it leaks");
        world.run(&["add", &format!("{address}#:plugins/kit"), "--yes"]).fails().says("it leaks");
        world.exec("echo other").gives("other\n");
    }
    assert!(!world.exists("~/.claude/skills/kit"));
}

#[test]
fn an_entry_that_is_unclear_stops_the_run_and_names_its_line() {
    let world = World::new();
    for (entry, cause) in [
        ("approve: [{source: acme/skills}]", "is not a repository such as"),
        ("approve: [{digest: 'sha256:12', name: a}]", "64 hexadecimal digits"),
        ("approve: [{source: a.test/b/c, signed-by: []}]", "lists no key"),
        ("approve: [{source: a.test/b/c, signed-by: [alice]}]", "takes SSH public keys"),
        ("approve: [{name: a}]", "has a `name` and a `digest`"),
        ("block: [{reason: a}]", "either a `digest` or a `source`"),
        ("otlp: {endpoint: 'https://a.test'}", "only a managed policy"),
    ] {
        world.policy(entry);
        world.exec("true").exits(125).says("policy.yaml:2").says(cause);
    }
}
