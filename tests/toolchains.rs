//! Toolchains, caches and other repositories, as developers have them.

use crate::harness::{CANARY, World, in_each_view};

const BOTH: &[&str] = &["--grant", "git-write", "--grant", "project-write"];

#[test]
fn a_program_is_followed_to_its_installation_and_not_into_a_repository() {
    in_each_view(|world| {
        for root in ["~/tools/one-1.2", "~/work/two"] {
            world.write(
                &format!("{root}/bin/run"),
                "#!/bin/sh\ncat \"$(dirname \"$(realpath \"$0\")\")/../lib/data\"\n",
            );
            world.write(&format!("{root}/notes.txt"), CANARY);
        }
        world.write("~/tools/one-1.2/lib/data", "installed");
        world.write("~/work/two/lib/data", CANARY);
        world.sh("git init -q ~/work/two; mkdir ~/bin; ln -s ../tools/one-1.2/bin/run ~/bin/one; ln -s ~/work/two/bin/run ~/bin/two");
        world.add_to_path("~/bin");
        assert_eq!(world.sh("two"), CANARY);
        world.exec("one").gives("installed");
        world.exec("two; cat ~/tools/one-1.2/notes.txt").fails().omits(CANARY);
    });
}

#[test]
fn a_cache_is_used_and_added_to_and_never_changed() {
    in_each_view(|world| {
        world.write("~/.cache/uv/a/index", "first ");
        world.write("~/.cache/uv/a/gone", "kept ");
        world.exec("uv=1 cat ~/.cache/uv/a/index").gives("first ");
        let work =
            ": uv; cd ~/.cache/uv/a && echo more >> index && rm gone && echo -n own > new && ls";
        world.exec(work).gives("index\nnew\n");
        assert_eq!(world.sh("cat ~/.cache/uv/a/*"), "kept first ");
        world.write("~/.cache/uv/a/index", "second ");
        world.exec("cd ~/.cache/uv/a && uv=1 cat index gone new").gives("second kept own");
    });
}

#[test]
fn a_cache_with_a_plain_name_is_read_at_its_usual_place() {
    in_each_view(|world| {
        world.write("~/go/pkg/mod/m/go.mod", "module m");
        world.exec("cat ~/go/pkg/mod/m/go.mod $GOMODCACHE/m/go.mod").gives("module mmodule m");
        world.exec("echo more >> ~/go/pkg/mod/m/go.mod");
        assert_eq!(world.read("~/go/pkg/mod/m/go.mod"), "module m");
    });
}

#[test]
fn realpath_finds_what_lies_deep_in_a_cache() {
    in_each_view(|world| {
        world.write("~/.cache/uv/a/b/c/file", "");
        let program = "import ctypes, os; path = os.path.expanduser(b'~/.cache/uv/a/b/c')
print(bool(ctypes.CDLL(None).realpath(path, None)))";
        world.python(&[], &format!("uv = 1\n{program}")).gives("True\n");
    });
}

#[test]
fn mirror_settings_are_read_as_their_tools_read_them() {
    let world = World::new();
    world.write(
        "~/.config/uv/uv.toml",
        format!("keyring-provider = '{CANARY}'\n[[index]]\nurl = \"https://me:{CANARY}@corp.test/simple\" # ours\ndefault = true\n[[index]]\nname = \"torch\"\nurl = \"https://torch.test/\"\nexplicit = true\n"),
    );
    world.write(
        "~/.cargo/config.toml",
        format!("[registries.corp]\nindex = \"sparse+https://corp.test/\"\ntoken = \"{CANARY}\"\n"),
    );
    world.write("~/.config/pip/pip.conf", "\u{feff}[global]\r\nextra-index-url =\r\n    https://a.test/simple\r\n    https://b.test/simple\r\n");
    world.write(
        "~/.npmrc",
        format!("; ours\n@corp:registry=https://npm.test/\n//npm.test/:_authToken={CANARY}\n"),
    );
    let ran = world.exec("env; cat ~/.config/uv/uv.toml ~/.cargo/config.toml").exits(0);
    let ran = ran
        .says("default = true")
        .says("explicit = true")
        .says("https://corp.test/simple\"\n")
        .says("sparse+https://corp.test/");
    ran.says("PIP_EXTRA_INDEX_URL=https://a.test/simple https://b.test/simple\n")
        .says("npm_config_@corp:registry=https://npm.test/")
        .omits(CANARY);
}

#[test]
fn a_sibling_repository_is_granted_as_one() {
    in_each_view(|world| {
        world.write("../lib/v.py", "V=1\n");
        world.sh("cd ../lib; git init -q; git add .; git commit -qm start");
        let lib = world.root.join("lib").display().to_string();
        let log = "git -C ../lib log --format=%s";
        world.exec(log).fails().says(&format!("--allow-read {lib}]"));
        world.exec_with(&["--allow-read", &lib], log).gives("start\n");
        let commit = "echo V=2 > ../lib/v.py; git -C ../lib commit -qam bump";
        for flags in [&BOTH[..2], BOTH] {
            world.exec_with(&[flags, &["--allow-write", &lib]].concat(), commit).exits(0);
            assert_eq!(world.sh(log), "bump\nstart\n");
            world.run(&["undo", "--yes"]).exits(0);
        }
        world
            .exec_with(
                &[BOTH, &["--allow-write", &lib]].concat(),
                "echo a > ../lib/.git/hooks/pre-commit",
            )
            .exits(123);
    });
}

#[test]
fn links_into_the_main_checkout_are_the_projects_and_a_strangers_are_not() {
    in_each_view(|world| {
        world.write("~/.claude/skills/any/SKILL.md", world.read(".claude/skills/any/SKILL.md"));
        world.write("node_modules/a/index.js", "shared");
        world.write("private/key.txt", CANARY);
        world.sh("git worktree add -q ../linked; ln -s ../project/node_modules ../linked; ln -s ../project/private ../linked/vendor
            mkdir ../copy ../stranger; git archive HEAD | tar -xC ../copy; for to in copy stranger; do ln -s ../project/.git ../$to; done");
        world.cwd = world.root.join("linked");
        world.exec("cat node_modules/a/index.js vendor/key.txt").prints("shared");
        world.cwd = world.root.join("copy");
        world.exec_with(BOTH, "echo more >> tracked.txt; git commit -qam second").exits(0);
        world.cwd = world.root.join("stranger");
        assert_eq!(world.sh("git log -1 --format=%s"), "second\n");
        world.exec("git log -1 --format=%s").fails().prints("");
    });
}

#[test]
fn a_flag_or_an_approval_allows_a_command() {
    let world = World::new();
    world.skill("narrow", "allowed-tools: Bash(git *)", "");
    let exec = ["exec", "narrow", "-c", "seq 1 | rev && expr 1 + 1 && factor 4"];
    world.run(&exec).exits(126).says("--allow-command 'factor");
    let flags = ["--allow-command", "factor *", "--allow-command", "expr *"];
    world.run(&[&exec[..], &flags].concat()).gives("1\n2\n4: 2 2\n");
    world.run(&[&["approve", "narrow", "--yes"][..], &flags].concat()).exits(0);
    world.run(&exec).gives("1\n2\n4: 2 2\n");
}

#[test]
fn no_note_names_a_random_or_a_top_level_path() {
    let world = World::brokered();
    world.write("../out/kept", "");
    world
        .exec("touch ../out/run_5f3a9c1e")
        .fails()
        .says(&format!("--allow-write {}/out]", world.root.display()));
    for path in ["/_tmp_3_49d5612b", "/report.txt", "~/_tmp_3_49d5612b"] {
        world.exec(&format!("touch {path}")).fails().says("blocked writing").omits("--allow-write");
    }
}
