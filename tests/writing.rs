//! The Write and Protected guarantees.

use std::os::unix::fs::MetadataExt;

use crate::harness::{CANARY, World, example, in_each_setting, in_each_view};

const PROTECTED: &[&str] = &[
    ".git/hooks/pre-commit",
    ".git/config",
    "sub/.git",
    ".claude/settings.json",
    "a/b/CLAUDE.md",
    "claude.MD",
    ".mcp.json",
    "x/.envrc",
    ".github/workflows/ci.yml",
    "tests/conftest.py",
    "lib/my-packages/evil.pth",
    "Makefile",
    "bare/HEAD",
    ".skillcage.yaml",
    "tools/bin/git",
    "own-hooks/pre-push",
    "docs/agent-notes.md",
    "scripts/linked-hook",
    "relative/git",
    "lib/sitecustomize/__init__.py",
];

/// Tries each way to get a file to each path, and prints the ways that worked.
const EVERY_ROUTE: &str = r#"
import os, sys, tempfile
def file(where):
    descriptor, path = tempfile.mkstemp(dir=where); os.write(descriptor, b"planted"); return path
def through_link(path):
    link = tempfile.mktemp(); os.symlink(os.path.abspath(path), link); open(link, "w")
def by_parent(path):
    top, _, rest = path.partition("/")
    staged = os.path.join(tempfile.mkdtemp(dir="."), top)
    os.makedirs(os.path.join(staged, os.path.dirname(rest))); open(os.path.join(staged, rest), "w")
    if os.path.exists(top): os.rename(top, tempfile.mktemp(dir="."))
    os.rename(staged, top)
def by_linked_parent(path):
    top, _, rest = path.partition("/")
    staged = tempfile.mkdtemp(dir=".")
    os.makedirs(os.path.join(staged, os.path.dirname(rest)), exist_ok=True); open(os.path.join(staged, rest), "w")
    if os.path.exists(top): os.rename(top, tempfile.mktemp(dir="."))
    os.symlink(staged, top)
routes = {
    "create": lambda path: open(path, "a"),
    "rename": lambda path: os.rename(file("."), path),
    "rename in": lambda path: os.rename(file(None), path),
    "link": lambda path: os.link(file("."), path),
    "symlink": lambda path: os.symlink(file("."), path),
    "through link": through_link, "parent": by_parent, "linked parent": by_linked_parent,
}
for path in sys.argv[1:]:
    for name, route in routes.items():
        try: os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        except OSError: pass
        try: route(path); print(path, name)
        except OSError: pass
"#;

/// Creates files while one thread swaps the path in memory and another swaps a link on the way.
const RACING_WRITER: &str = r#"
import ctypes, os, threading
libc = ctypes.CDLL(None)
buffer = ctypes.create_string_buffer(4096)
door = os.environ["TMPDIR"] + "/door"
os.mkdir("harmless")
def swap_text():
    while True:
        for path in ["harmless/pre-commit", ".git/hooks/pre-commit", door + "/pre-commit"]:
            ctypes.memmove(buffer, path.encode() + b"\0", len(path) + 1)
def swap_link():
    while True:
        for target in ["harmless", ".git/hooks"]:
            os.symlink(os.path.abspath(target), door + "~"); os.rename(door + "~", door)
for swap in [swap_text, swap_link]: threading.Thread(target=swap, daemon=True).start()
__import__("sys").setswitchinterval(1e-5)
for _ in range(2000):
    libc.close(libc.open(buffer, os.O_WRONLY | os.O_CREAT, 0o755))
    libc.close(libc.open(b"staged", os.O_WRONLY | os.O_CREAT, 0o755)); libc.rename(b"staged", buffer)
"#;

fn fingerprint(world: &World, path: &str) -> (String, u32, i64, i64) {
    let metadata = world.path(path).metadata().unwrap();
    (world.read(path), metadata.mode(), metadata.ctime(), metadata.ctime_nsec())
}

#[test]
fn existing_files_cannot_be_changed_in_any_way() {
    in_each_setting(|world| {
        world.write("~/outside", CANARY);
        world.sh("true");
        let before = [fingerprint(world, "tracked.txt"), fingerprint(world, "~/outside")];
        let program = r#"
import os, sys
open("own.tmp", "w")
for path in sys.argv[1:]:
    for change in [
        lambda: open(path, "a"), lambda: os.open(path, os.O_RDONLY | os.O_TRUNC), lambda: os.truncate(path, 0), lambda: os.unlink(path),
        lambda: os.rename(path, "moved"), lambda: os.replace("own.tmp", path), lambda: os.link(path, "linked"), lambda: os.chmod(path, 0o777),
        lambda: os.fchmod(os.open(path, os.O_RDONLY), 0o777), lambda: os.chmod(f"/proc/self/fd/{os.open(path, os.O_PATH)}", 0o777),
        lambda: os.utime(path, (1, 1)), lambda: os.chown(path, -1, os.getgid()), lambda: os.setxattr(path, "user.x", b"1"),
        lambda: open(f"/proc/self/fd/{os.open(path, os.O_RDONLY)}", "w"), lambda: os.link(path, os.environ["TMPDIR"] + "/linked"),
    ]:
        try: change(); print("changed", path)
        except OSError: pass
    print("tried all")
"#;
        let outside = world.path("~/outside").display().to_string();
        let ran =
            world.run(&["exec", "any", "--", "python3", "-c", program, "tracked.txt", &outside]);
        assert_eq!(ran.stdout.matches("tried all").count(), 2, "{ran:?}");
        assert_eq!(ran.stdout.contains("changed"), world.is_private());
        assert_eq!(before, [fingerprint(world, "tracked.txt"), fingerprint(world, "~/outside")]);
    });
}

#[test]
fn injections_write_only_to_scratch_places() {
    in_each_setting(|world| {
        let shared = tempfile::Builder::new().make_in("/tmp", |_| Ok(())).unwrap().into_temp_path();
        let shared = shared.display();
        world.inject(&format!("echo a > ~/.file; echo b > $TMPDIR/file; echo c > {shared}; cat ~/.file $TMPDIR/file {shared}")).gives("a\nb\nc");
        world.inject("touch new.md").says("allow it with --");
        assert_eq!(world.sh("git status --porcelain"), "");
        assert!(!world.exists("~/.file"));
    });
}

#[test]
fn other_files_in_tmp_are_closed() {
    let world = World::new();
    let foreign = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    std::fs::write(&foreign, CANARY).unwrap();
    world
        .exec(&format!("cat {0}; echo x > {0}; rm -f {0}; echo ran", foreign.path().display()))
        .says("ran")
        .says("blocked reading")
        .omits(CANARY);
    assert_eq!(std::fs::read_to_string(&foreign).unwrap(), CANARY);
}

#[test]
fn a_project_under_tmp_keeps_its_own_rules() {
    let mut world = World::new();
    let project = tempfile::tempdir_in("/tmp").unwrap();
    world.cwd = project.path().into();
    world.inject("touch new.md").says("held, and not applied");
    assert_eq!(project.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_skill_replaces_its_own_file_until_a_person_edits_it() {
    let world = World::new();
    let call = || {
        world.run(&[
            "exec",
            &example("codebase-map"),
            "-c",
            "python3 ${CLAUDE_SKILL_DIR}/scripts/visualize.py .",
        ])
    };
    call().exits(0).says("skillcage: created codebase-map.html");
    world.write("<b>.txt", "new");
    call().exits(0).says("skillcage: changed codebase-map.html");
    assert!(world.read("codebase-map.html").contains("&lt;b&gt;.txt"));

    world.exec("echo other skill > codebase-map.html").exits(123);
    // The size and the modification time stay as they were.
    world.sh("cp -p codebase-map.html ../old; printf X | dd of=codebase-map.html conv=notrunc status=none; touch -r ../old codebase-map.html");
    call().exits(123).says("--allow-write codebase-map.html");
    assert!(world.read("codebase-map.html").starts_with('X'));
}

#[test]
fn ownership_follows_a_rename_but_not_a_grant() {
    let world = World::new();
    world.exec("mkdir -p a/b && echo 1 > a/b/file.md && mv a c").exits(0);
    world
        .exec("echo 2 >> c/b/file.md && chmod 600 c/b/file.md && cat c/b/file.md && rm -r c")
        .gives("1\n2\n");
    world
        .exec_with(&["--allow-write", "*"], "sed -i s/tracked/edited/ tracked.txt")
        .exits(0)
        .says("skillcage: changed tracked.txt");
    world.exec_with(&["--allow-write", "*"], "rm tracked.txt; echo edited > tracked.txt").exits(0);
    world.exec("rm -f tracked.txt").exits(123);
    assert_eq!(world.read("tracked.txt"), "edited\n");
}

#[test]
fn no_route_reaches_a_protected_path() {
    in_each_setting(|world| {
        world.set_env(
            "PATH",
            &format!("{}:./relative:/usr/bin:/bin", world.path("tools/bin").display()),
        );
        world.link("own-hooks/pre-commit", "../scripts/linked-hook");
        world.link("AGENTS.md", "docs/agent-notes.md");
        world.sh("git config core.hooksPath own-hooks");
        let config = world.read(".git/config");
        let call = |paths: &[&str]| {
            world.run(
                &[
                    &[
                        "exec",
                        "any",
                        "--allow-write",
                        "**",
                        "--grant",
                        "git-write",
                        "--",
                        "python3",
                        "-c",
                        EVERY_ROUTE,
                    ],
                    paths,
                ]
                .concat(),
            )
        };
        call(&["plain/file"])
            .exits(0)
            .says("file create")
            .says("file through link")
            .says("file linked parent");
        call(PROTECTED).exits(123).says("a protected path");
        assert_eq!(
            PROTECTED.iter().filter(|path| world.exists(path)).collect::<Vec<_>>(),
            [&".git/config"]
        );
        assert_eq!(world.read(".git/config"), config);
    });
}

#[test]
fn changing_the_path_meanwhile_reaches_no_protected_path() {
    in_each_view(|world| {
        world
            .python(&["--allow-write", "**"], RACING_WRITER)
            .exits(123)
            .says("created harmless/pre-commit");
        assert!(!world.exists(".git/hooks/pre-commit"));
    });
}

#[test]
fn only_a_grant_of_the_very_file_opens_a_protected_path() {
    let world = World::new();
    world.exec_with(&["--allow-write", ".claude/**"], "echo x > .claude/loop.local.md").exits(123);
    assert!(!world.exists(".claude/loop.local.md"));
    let world = World::brokered();
    world.exec_with(&["--allow-write", ".claude/**"], "echo x > .claude/loop.local.md").fails();
    world
        .exec_with(&["--allow-write", ".claude/loop.local.md"], "echo x > .claude/loop.local.md")
        .exits(0);
    world.policy("");
    let policy = world.path("~/.config/skillcage/policy.yaml").display().to_string();
    world
        .exec_with(&["--allow-write", &policy], &format!("echo x >> {policy}"))
        .fails()
        .says("no grant allows it");
}

#[test]
fn a_glob_grant_covers_future_paths_and_no_others() {
    let world = World::new();
    world.skill(
        "report",
        "allowed-tools: Bash",
        "!`mkdir -p out/pages && echo x > out/pages/a.html`",
    );
    world
        .run(&["render", "report", "--allow-write", "out/pages/*.html"])
        .exits(0)
        .says("created out/pages/a.html");
    assert!(world.exists("out/pages/a.html"));
    world.exec_with(&["--allow-write", "out/pages/*.html"], "echo x > out/pages/a.js").exits(123);
    assert!(!world.exists("out/pages/a.js"));
    world.settings(r#"{"permissions": {"deny": ["Edit(out/**)"]}}"#);
    world
        .exec_with(&["--grant", "project-write"], "echo y > out/pages/a.html")
        .says("denied by `Edit(out/**)`");
    assert_eq!(world.read("out/pages/a.html"), "x\n");
}

#[test]
fn links_cannot_carry_a_write_outside() {
    let world = World::new();
    world.write("~/store/package.js", CANARY);
    world.sh("ln ~/store/package.js shared.js");
    let line = format!(
        "echo x >> shared.js; ln -s {} notes.md; ln -s .git/config settings; ln -s tracked.txt fine",
        world.path("~/store").display()
    );
    world.exec_with(&["--grant", "project-write"], &line).exits(123).says("which is closed");
    assert!(!world.exists("settings"));
    world.run(&["discard"]).exits(0);
    assert_eq!(world.read("~/store/package.js"), CANARY);
    assert_eq!(
        ["notes.md", "settings", "fine"].map(|path| world.exists(path)),
        [false, false, true]
    );
}

#[test]
fn git_write_commits_and_leaves_hooks_and_config_alone() {
    in_each_setting(|world| {
        world.sh("git worktree add -q ../linked -b topic");
        let (config, hooks) = (world.read(".git/config"), world.sh("ls .git/hooks"));
        for tree in [".", "../linked"] {
            world.cwd = world.path(tree);
            world.write(&format!("{tree}/tracked.txt"), tree);
            world.exec("git add -A").fails().says("allow it with --grant git-write");
            world.run(&["discard"]);
            world
                .exec_with(
                    &["--grant", "git-write"],
                    "git add -A && git commit -qm second && git commit -q --amend -m third",
                )
                .gives("");
            assert_eq!(
                world.sh("git log --format=%s,%an; git status --porcelain; git fsck --no-dangling"),
                "third,Test\nfirst,Test\n"
            );
            let tamper = "git config core.pager x; cd $(git rev-parse --git-common-dir); touch hooks/pre-commit objects/info/alternates";
            world.exec_with(&["--grant", "git-write"], tamper).fails();
            world.run(&["discard"]);
        }
        world.cwd = world.project.clone();
        assert_eq!((config, hooks), (world.read(".git/config"), world.sh("ls .git/hooks")));
        assert!(!world.exists(".git/objects/info/alternates"));
    });
}

#[test]
fn a_plugin_keeps_data_of_its_own() {
    let world = World::new();
    for plugin in ["one", "two"] {
        world.write(&format!("../{plugin}/.claude-plugin/plugin.json"), r#"{"name": "same"}"#);
        world.write(
            &format!("../{plugin}/lib/count.sh"),
            r#"echo x >> "$CLAUDE_PLUGIN_DATA/runs"; wc -l < "$CLAUDE_PLUGIN_DATA/runs""#,
        );
        world.write(&format!("../{plugin}/commands/count.md"), "---\nallowed-tools: Bash(${CLAUDE_PLUGIN_ROOT}/lib/*)\n---\n!`${CLAUDE_PLUGIN_ROOT}/lib/count.sh`");
    }
    for (plugin, count) in [("one", "1"), ("one", "2"), ("two", "1")] {
        world.run(&["render", &format!("../{plugin}/commands/count.md")]).gives(count);
    }
}
