//! Real programs do real work under the default policy.

use crate::harness::{Ran, World, in_each_setting};

/// A secret in the root takes Landlock's grant off it, so that the supervisor does all the work.
fn with_and_without_a_secret(test: impl Fn(&World)) {
    test(&World::new());
    let world = World::new();
    world.write(".env", "A=1");
    test(&world);
}

#[test]
fn a_skill_relative_script_runs_without_a_run_bit() {
    let world = World::new();
    world.write("~/.claude/skills/my tools/SKILL.md", "---\ndescription: d\n---\n");
    world.write("~/.claude/skills/my tools/scripts/show.py", "import sys; print(sys.argv[1:])");
    world.write(
        "~/.claude/skills/my tools/scripts/crlf",
        "#!/usr/bin/env python3\r\nprint('crlf')\r\n",
    );
    world.write("scripts/show.py", "print('the project')");
    world.write("scripts/other.py", "print('the project')");
    let call = |line| world.run(&["exec", "my tools", "-c", line]);
    for line in [
        "scripts/show.py a",
        "python3 -u ./scripts/show.py a | cat",
        "timeout 9 ${CLAUDE_SKILL_DIR}/scripts/show.py a",
        "python3 ~/'.claude/skills/my tools/scripts/show.py' a",
    ] {
        call(line).gives("['a']\n");
    }
    call("scripts/crlf").gives("crlf\n");
    world.run(&["exec", "my tools", "--", "scripts/show.py", "a; b", ""]).gives("['a; b', '']\n");
    call("python3 scripts/other.py").exits(126);
    call("python3 -c 'print(1)' scripts/show.py").exits(126);
}

#[test]
fn sqlite_keeps_a_database_across_runs() {
    with_and_without_a_secret(|world| {
        world
            .exec_with(
                &["--allow-write", "notes.db"],
                "sqlite3 notes.db 'create table t(x); insert into t values(1)'",
            )
            .gives("")
            .says("created notes.db")
            .omits("journal");
        world
            .exec_with(
                &["--allow-write", "notes.db"],
                "sqlite3 notes.db 'pragma journal_mode=wal; insert into t values(2); vacuum'",
            )
            .gives("wal\n");
        world
            .exec_with(&["--allow-write", "notes.db"], "sqlite3 notes.db 'select sum(x) from t'")
            .gives("3\n");
    });
}

#[test]
fn python_multiprocessing_works_with_each_start_method() {
    in_each_setting(|world| {
        let program = "import multiprocessing as m\n\
                       from multiprocessing.shared_memory import SharedMemory\n\
                       if __name__ == '__main__':\n \
                       for method in ['fork', 'spawn', 'forkserver']:\n  \
                       with m.get_context(method).Pool(2) as pool: print(pool.map(abs, [-1, -2]))\n \
                       with m.Manager() as manager: print(manager.list([3]))\n \
                       SharedMemory(create=True, size=64).unlink()";
        world.write("work.py", program);
        world.exec("python3 work.py").gives("[1, 2]\n[1, 2]\n[1, 2]\n[3]\n");
    });
}

#[test]
fn python_makes_a_virtual_environment_in_the_project() {
    let world = World::new();
    world.write(".env", "A=1");
    world.exec("python3 -m venv .venv").exits(123).says(" in .venv/");
    assert!(!world.exists(".venv"));
    world.run(&["apply", "--yes"]).exits(0);
    assert!(world.sh(".venv/bin/pip --version").contains(".venv/lib"));
    world.exec(".venv/bin/pip --version").exits(0).says(".venv/lib").omits("[skillcage:");
    world.exec("cd .venv/lib/*/site-packages && touch other.pth").exits(123);
}

#[test]
fn node_runs_workers_and_writes() {
    with_and_without_a_secret(|world| {
        let program = "const { Worker } = require('worker_threads'), fs = require('fs/promises');
            new Worker(`require('worker_threads').parentPort.postMessage(process.memoryUsage().rss > 0 && require('os').cpus().length > 0)`, { eval: true })
              .on('message', async (ok) => { await fs.writeFile('a.tmp', String(ok)); await fs.rename('a.tmp', 'a.txt');
                console.log(require('child_process').execSync('cat a.txt').toString()); });";
        world.run(&["exec", "any", "--", "node", "-e", program]).gives("true\n");
    });
}

#[test]
fn a_go_program_runs() {
    World::new().exec("gh config set editor nano && gh config get editor").gives("nano\n");
}

#[test]
fn write_then_rename_works_from_beside_the_file_and_from_tmpdir() {
    in_each_setting(|world| {
        for dir in ["'.'", "None", "'.'"] {
            let program = format!(
                "import os, tempfile\nfd, path = tempfile.mkstemp(dir={dir}); os.write(fd, b\"{dir}\"); os.fchmod(fd, 0o644); os.replace(path, 'result.md')"
            );
            world.python(&[], &program).gives("");
            assert_eq!(world.read("result.md"), dir);
        }
        assert_eq!(world.sh("git status --porcelain"), "?? result.md\n");
    });
}

#[test]
fn shell_plumbing_and_file_tools_work() {
    with_and_without_a_secret(|world| {
        let line = "set -e; umask 027; cat > note <<END\n$(seq 30000 | tail -1)\nEND\ncat <<END | wc -l\n$(seq 30000)\nEND\n\
                    diff <(cat note) /dev/stdin <<< 30000; mkdir -p $TMPDIR/t/u; cp -p note $TMPDIR/t/u; ln -s note $TMPDIR/t/u/link; mv $TMPDIR/t .\n\
                    cp -a t copy; tar cf all.tar copy; rm -r copy; tar xf all.tar; sed -i s/3/4/ copy/u/note; cat copy/u/link; stat -c %a note";
        world.exec_with(&["--grant", "project-write"], line).gives("30000\n40000\n640\n");
    });
}

#[test]
fn git_stashes_and_tar_unpacks_without_a_note() {
    let world = World::new();
    world.sh("mkdir ../packed && echo x > ../packed/file.md && tar -C ../packed --owner=1000 -cf all.tar . && echo more >> tracked.txt");
    world.exec("tar xf all.tar && cat file.md && git clone -q . $TMPDIR/copy").gives("x\n");
    world
        .exec_with(
            &["--grant", "git-write", "--grant", "project-write"],
            "git stash -q && git stash pop -q && git gc -q",
        )
        .gives("");
    assert_eq!(world.read("tracked.txt"), "tracked\nmore\n");
}

#[test]
fn a_compiled_program_starts_from_tmpdir() {
    let world = World::new();
    world.write("main.c", "int puts(const char *); int main(void) { puts(\"built\"); }");
    world.exec("cc main.c -o $TMPDIR/main && $TMPDIR/main").gives("built\n");
}

#[test]
fn a_toolchain_under_the_home_runs() {
    let mut world = World::new();
    world.write("~/.pyenv/shims/tool", "#!/bin/sh\nexec \"$HOME/.pyenv/versions/1/bin/tool\"");
    world.write("~/.pyenv/versions/1/bin/tool", "#!/bin/sh\ncat \"${0%/*}/../lib/data\"");
    world.write("~/.pyenv/versions/1/lib/data", "managed");
    world.add_to_path("~/.pyenv/shims");
    world.exec("tool").gives("managed");

    world.sh("python3 -m venv --copies --without-pip ~/envs/work && echo 'print(\"from the venv\")' > $(echo ~/envs/work/lib/*/site-packages)/mine.py");
    world.add_to_path("~/envs/work/bin");
    world.exec("python3 -m mine").gives("from the venv\n");
}

#[test]
fn git_sees_the_users_configuration() {
    let mut world = World::new();
    world.write("~/.gitconfig", "[core]\n\texcludesFile = ~/.ignore-everywhere\n[includeIf \"gitdir:~/work/\"]\n\tpath = .gitconfig-work\n");
    world.write("~/.gitconfig-work", "[user]\n\temail = work@example.test\n");
    world.write("~/.ignore-everywhere", "*.log\n");
    world.sh("git init -q ~/work/repo && cd ~/work/repo && touch a.log a.txt");
    world.cwd = world.path("~/work/repo");
    world.inject("git status --short; git config user.email").gives("?? a.txt\nwork@example.test");
}

#[test]
fn exec_streams_stdin_and_passes_on_the_status() {
    let world = World::new();
    let script = "seq 200000 | \"$0\" exec any -c 'tail -1; echo problem >&2; exit 7'";
    let ran = Ran::of(world.command("bash").args(["-c", script]).arg(world.binary()))
        .exits(7)
        .prints("200000\n");
    assert_eq!(ran.stderr, "problem\n");
}

#[test]
fn an_sdk_in_the_home_is_shown_without_its_certificates() {
    let mut world = World::new();
    world.write("~/.dotnet/host/fxr/library", "runtime ");
    world.write("~/.nuget/packages/a/a.nuspec", "package");
    world.write("~/.dotnet/corefx/cryptography/mine", crate::harness::CANARY);
    let read = "cat ~/.dotnet/corefx/cryptography/mine";
    world.add_to_path("~/.dotnet");
    world
        .exec("cat ~/.dotnet/host/fxr/library ~/.nuget/packages/a/a.nuspec")
        .gives("runtime package");
    assert_eq!(world.sh(read), crate::harness::CANARY);
    world.exec(read).fails().omits(crate::harness::CANARY);
}
