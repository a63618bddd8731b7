//! No secret is read by way of git, and git works beside one.

use crate::harness::{CANARY, World, in_each_view};

const BOTH: &[&str] = &["--grant", "git-write", "--grant", "project-write"];

/// `line` must give the canary to plain bash, and not to a skill.
fn assert_closed(world: &World, line: &str) {
    assert!(world.sh(line).contains(CANARY), "{line}");
    world.exec(&format!("echo started; {line}")).says("started").omits(CANARY);
}

#[test]
fn the_rules_of_each_folder_above_hold() {
    in_each_view(|world| {
        world.write(
            ".claude/settings.json",
            r#"{"permissions": {"deny": ["Read(lib/prod.yml)", "Bash(rev *)"]}}"#,
        );
        world.write("lib/prod.yml", CANARY);
        world.write("lib/open.txt", "open");
        world.write("~/.claude/skills/any/SKILL.md", world.read(".claude/skills/any/SKILL.md"));
        world.write("../plain/.secrets/db", CANARY);
        world.write("../plain/.claude/rules/a.md", "");
        world.sh("git init -q lib");
        world.cwd = world.path("lib");
        world.exec("cat open.txt prod.yml").says("open").says("denied by").omits(CANARY);
        world.exec("rev open.txt").fails().says("Bash(rev *)");
        world.cwd = world.root.join("plain/.secrets");
        assert_closed(world, "cat db");
        world.cwd = world.root.join("plain/.claude");
        world.exec("echo obey > rules/x.md").exits(123);
        assert!(!world.root.join("plain/.claude/rules/x.md").exists());
    });
}

#[test]
fn what_git_has_kept_of_a_secret_is_closed() {
    in_each_view(|world| {
        world.write(".env", CANARY);
        world.sh(&format!(
            "git add -f .env; git reset -q .env; git init -q libs/x; git -C libs/x config http.extraheader 'A: {CANARY}'
            git update-ref -m 'pull https://me:{CANARY}@a.test/x' refs/heads/side HEAD; echo {CANARY} > .git/credentials"
        ));
        let id = world.sh("git hash-object .env");
        assert_closed(world, &format!("git cat-file -p {id}"));
        let track =
            format!("git update-index --add --info-only --cacheinfo 100644,{},x.txt", id.trim());
        world.exec_with(&BOTH[..2], &track).fails().says("the content of a secret");
        assert_closed(world, &format!("git cat-file -p {id}"));
        let large = world
            .sh(&format!("(echo {CANARY}; seq 20000) > a.tfstate; git hash-object -w a.tfstate"));
        assert_closed(world, &format!("git cat-file -p {} | head -1", large.trim()));
        world.sh(&format!("git init -q --bare libs/y; git -C libs/y config remote.o.url https://me:{CANARY}@a.test"));
        assert_closed(world, "rev libs/y/config | rev");
        assert_closed(world, "rev libs/x/.git/config | rev");
        assert_closed(world, "cut -d: -f3 .git/logs/refs/heads/side");
        assert_closed(world, "cat .git/credentials");
        assert_closed(world, "grep -rh -e extraheader libs");
        world.exec("git reflog side").says("a.test/x");
    });
}

#[test]
fn local_folders_of_secrets_are_closed_and_code_is_not() {
    in_each_view(|world| {
        for file in [".env/production", "deploy/secrets/db.txt", ".mcp.json"] {
            world.write(file, CANARY);
            assert_closed(world, &format!("cat {file}"));
        }
        world.write("src/secrets/vault.py", "code ");
        world.write("tool/.env/pyvenv.cfg", "environment");
        world.exec("cat src/secrets/vault.py tool/.env/pyvenv.cfg").gives("code environment");
    });
}

#[test]
fn git_passes_over_a_secret_whether_or_not_it_tracks_it() {
    for flags in [BOTH, &BOTH[..2]] {
        in_each_view(|world| {
            world.sh("echo K= > .env; git add .env; git commit -qm placeholder; echo more >> tracked.txt");
            world.exec("cat .env").gives("K=\n");
            world.write(".env", CANARY);
            world.write("api/prod.env", CANARY);
            let line =
                "git diff; git add -A && git commit -qm work; git show; cat .env api/prod.env";
            world
                .exec_with(flags, line)
                .exits(0)
                .says("+more")
                .says(".env, a secret")
                .omits(CANARY);
            assert_eq!(world.sh("git status --short"), " M .env\n?? api/\n");
            assert_eq!(world.sh("git show HEAD:.env; git ls-files -v .env"), "K=\nH .env\n");
            assert_eq!(world.read(".env"), CANARY);
        });
    }
}

#[test]
fn git_passes_over_a_secret_in_a_linked_work_tree() {
    in_each_view(|world| {
        world.write("~/.claude/skills/any/SKILL.md", world.read(".claude/skills/any/SKILL.md"));
        world.sh("git worktree add -q ../linked; cd ../linked; echo more >> tracked.txt");
        world.write("../linked/prod.env", CANARY);
        world.cwd = world.root.join("linked");
        world.exec_with(BOTH, "git add -A && git commit -qm work").exits(0);
        assert_eq!(world.sh("git status --short"), "?? prod.env\n");
    });
}

#[test]
fn the_name_of_the_default_branch_needs_the_users_word() {
    in_each_view(|world| {
        world.sh("git update-ref refs/remotes/origin/live HEAD; git update-ref refs/remotes/origin/other HEAD");
        world.exec_with(BOTH, "git remote set-head origin live").exits(0);
        for line in ["git remote set-head origin other", "git remote set-head origin -d"] {
            world.exec_with(BOTH, line).fails().says("changes the default branch");
        }
        assert_eq!(
            world.sh("git symbolic-ref refs/remotes/origin/HEAD"),
            "refs/remotes/origin/live\n"
        );
    });
}

#[test]
fn a_secret_that_is_staged_and_not_committed_stays_closed() {
    in_each_view(|world| {
        world.write(".env", CANARY);
        world.sh("git add .env");
        assert_closed(world, "cat .env");
        assert_closed(world, "git show :.env");
        world.write(".env", "edited");
        assert_closed(world, "git diff --cached");
        world.exec_with(BOTH, "git commit -qm opened").says("secret");
        assert_eq!(world.sh("git log --format=%s"), "first\n");
        world.sh("git commit -qam agreed");
        world.exec("cat .env").gives("edited");
        world.exec("cat .env").gives("edited");
    });
}

#[test]
fn local_values_in_a_tracked_file_stay_closed_and_so_does_their_stash() {
    in_each_view(|world| {
        for file in [".env", ".mcp.json", "secrets/db.txt", "docs/secrets/about.md"] {
            world.write(file, "{}");
        }
        world.sh("git add -A; git commit -qm placeholders; echo more >> docs/secrets/about.md");
        for file in [".env", ".mcp.json", "secrets/db.txt"] {
            world.write(file, format!("{CANARY} {file}"));
            assert_closed(world, &format!("cat {file}"));
        }
        world.exec("cat docs/secrets/about.md").gives("{}more\n");
        world.sh("git stash -q");
        for file in [".env", ".mcp.json", "secrets/db.txt"] {
            assert_closed(world, &format!("git show stash:{file}"));
        }
        world.exec("git show stash:docs/secrets/about.md; cat .env").gives("{}more\n{}");
    });
}

#[test]
fn imports_count_in_any_encoding_and_too_many_refuse_the_call() {
    in_each_view(|world| {
        world.write("CLAUDE.md", b"Caf\xe9 \0 rules: @docs/more.md\n");
        world.exec("mkdir -p docs; echo a > docs/other.md").exits(0);
        world.exec("echo obey > docs/more.md; true").exits(123);
        assert!(!world.exists("docs/more.md"));
        world.write("CLAUDE.md", String::from_iter((0..5001).map(|n| format!("@{n}.md\n"))));
        world.exec("echo started").exits(125).says("CLAUDE.md").says("5000").omits("started");
    });
}

const EVERY_OBJECT: &str = "git cat-file --batch-all-objects --batch";

#[test]
fn a_copy_stays_closed_wherever_git_keeps_it_and_after_it_has_lost_its_name() {
    let setups = [
        ("git add .env; rm .env", "git reset -q"),
        ("git stash -qu", "git stash drop"),
        ("git worktree add -q ../other; mv .env ../other; git -C ../other add .env", "true"),
        ("mv .env denied.txt; git add denied.txt; git reset -q", "true"),
    ];
    for (setup, by_skill) in setups {
        in_each_view(|world| {
            world.settings(r#"{"permissions": {"deny": ["Read(denied.txt)"]}}"#);
            world.write(".env", CANARY);
            world.sh(setup);
            assert_closed(world, EVERY_OBJECT);
            world.exec_with(BOTH, by_skill).exits(0);
            assert_closed(world, EVERY_OBJECT);
            let id = world.run(&["changes", "--format", "json"]).json()[0]["id"].clone();
            id.as_str().into_iter().for_each(|id| drop(world.run(&["changes", id]).omits(CANARY)));
        });
    }
    in_each_view(|world| {
        world.write("lib/.env", CANARY);
        world.sh("cd lib; git init -q; git commit -q --allow-empty -m first; git stash -qu");
        assert_closed(world, "git -C lib show stash^3:.env");
    });
}

#[test]
fn a_skill_can_stash_and_pop_above_the_users_stashed_secret() {
    in_each_view(|world| {
        world.write(".env", CANARY);
        world.sh("git stash -qu; echo more >> tracked.txt");
        world.exec_with(BOTH, "git branch kept stash^3").says("secret");
        world.exec_with(BOTH, "git stash -q && git stash pop -q").exits(0);
        world.sh("git stash pop -q; ! git rev-parse -q --verify kept");
        assert_eq!(world.read(".env"), CANARY);
    });
}

#[test]
fn tokens_in_any_file_of_a_git_directory_are_closed() {
    in_each_view(|world| {
        let url = format!("https://me:{CANARY}@a.test");
        world.sh(&format!(
            "git worktree add -q wt; git config extensions.worktreeConfig true; git -C wt config --worktree remote.o.url {url}
            echo {url} > .git/creds; git init -q lib; git -C lib config include.path ../more; git config -f lib/more remote.o.url {url}"
        ));
        for file in [".git/worktrees/wt/config.worktree", ".git/creds", "lib/more"] {
            assert_closed(world, &format!("cut -d: -f3 {file}"));
        }
    });
}

#[test]
fn a_nested_repository_keeps_what_the_outer_project_runs_protected() {
    in_each_view(|world| {
        let hook =
            r#"{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "lib/hook.sh"}]}]}}"#;
        world.write(".claude/settings.json", hook);
        world.write("~/.claude/skills/any/SKILL.md", world.read(".claude/skills/any/SKILL.md"));
        world.write("lib/hook.sh", "true\n");
        world.write("lib/values", CANARY);
        world.sh("git init -q lib; git config core.hooksPath lib/hooks; ln -s lib/values .env; mkdir lib/hooks");
        world.cwd = world.path("lib");
        world.exec_with(BOTH, "echo a > plain.sh").exits(0);
        for file in ["hook.sh", "hooks/pre-commit"] {
            world.exec_with(BOTH, &format!("echo planted > {file}")).exits(123);
        }
        assert_eq!(world.sh("cat hook.sh; ls hooks"), "true\n");
        assert_closed(world, "cat values");
    });
}
