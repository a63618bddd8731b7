//! git works on the real repository, and is checked where it publishes.

use crate::harness::{CANARY, World, in_each_view};

const BOTH: &[&str] = &["--grant", "git-write", "--grant", "project-write"];
/// Two branches that differ in plain and in protected files.
const BRANCHES: &str = "echo v1 > CLAUDE.md; echo {} > .claude/settings.json; git add .; git commit -qm base; git switch -qc topic
    for v in 2 3; do echo v$v > CLAUDE.md; mkdir -p .github; echo $v > .github/ci.yml; git add .; git commit -qm t$v; done
    git switch -q main; echo m > m.txt; git add .; git commit -qm m";
const STATE: &str = "git status --porcelain; git log --all --format='%s %D' | sort; git stash list; git fsck --no-dangling 2>&1
    find . -name .git -prune -o -type f -exec cksum {} + | sort";

#[test]
fn each_command_leaves_what_plain_git_leaves() {
    let lines = [
        "git switch -q topic",
        "git merge -q --no-edit topic",
        "git switch -q topic && git rebase -q main",
        "git switch -q topic && git rebase -q --apply main",
        "git cherry-pick topic~ topic >/dev/null && git revert --no-edit HEAD >/dev/null",
        "echo x >> m.txt && git stash -q && git switch -q topic && git switch -q - && git stash pop -q",
        "git reset -q --hard topic && git restore --source=topic~ CLAUDE.md",
        "git bisect start topic main~ >/dev/null && git bisect bad >/dev/null && git bisect reset 2>/dev/null",
        "git worktree add -q .w topic && git -C .w commit -q --allow-empty -m w && git worktree remove .w",
        "git branch -m topic renamed && git tag -a v1 -m v1 && git gc -q && git branch -qD renamed",
        "git init -q sub && cd sub && echo a > a && git add a && git commit -qm a",
        "git clone -q --depth 1 file://$PWD shallow && rm -rf shallow",
    ];
    for (index, line) in lines.into_iter().enumerate() {
        let world = if index % 2 == 0 { World::new() } else { World::brokered() };
        world.sh(BRANCHES);
        let expected = world.sh(&format!("cp -a . ../plain && cd ../plain && ({line}) && {STATE}"));
        world.exec_with(BOTH, line).gives("");
        assert_eq!(world.sh(STATE), expected, "{line}");
    }
}

#[test]
fn undo_takes_a_rebase_back_after_gc() {
    in_each_view(|world| {
        world.sh(BRANCHES);
        let before = world.sh(STATE);
        world.exec_with(BOTH, "git switch -q topic && git rebase -q main").gives("");
        world.sh("git gc -q");
        world.run(&["undo", "--yes"]).exits(0).omits("stays");
        assert_eq!(world.sh(STATE), before);
    });
}

#[test]
fn nothing_is_published_that_runs_later_or_lies() {
    let object = "$(git rev-parse HEAD:tracked.txt | sed 's,..,.git/objects/&/,')";
    let lines = [
        "git config core.fsmonitor ./x".to_owned(),
        "printf '[alias]\\nst = !x\\n' >> .git/config".to_owned(),
        "git remote add other https://a.test/r".to_owned(),
        "echo /tmp > .git/objects/info/alternates".to_owned(),
        "git update-index --assume-unchanged tracked.txt".to_owned(),
        "git add -f .env".to_owned(),
        "echo junk > .git/refs/heads/main".to_owned(),
        "rm .git/HEAD".to_owned(),
        "mv .git .old".to_owned(),
        "echo '!.env' >> .git/info/exclude".to_owned(),
        format!("chmod u+w {object}; echo junk > {object}"),
        "mkdir -p .git/objects/00; echo junk > .git/objects/00/00000000000000000000000000000000000001".to_owned(),
        "git commit -q --allow-empty -m x; GIT_SEQUENCE_EDITOR='sed -i -e 1ibreak -e \"\\$aexec id\"' git rebase -qi HEAD~ --keep-empty".to_owned(),
    ];
    let state = "cat .git/config .git/info/exclude; git ls-files -v; git fsck --no-dangling 2>&1; git show HEAD:tracked.txt
        ls .git/objects/info; grep -rs '^exec' .git/rebase-merge; true";
    for line in lines {
        let world = World::new();
        world.write(".env", CANARY);
        let before = world.sh(state);
        world.exec_with(BOTH, &line).fails();
        assert_eq!(world.sh(state), before, "{line}");
    }
}

#[test]
fn no_call_takes_away_an_object_that_git_has_once() {
    let world = World::new();
    world.sh("git gc -q; echo x >> tracked.txt; git commit -qam loose");
    world.exec_with(BOTH, "find .git/objects -type f -delete");
    assert_eq!(world.sh("git fsck --no-dangling; git log --format=%s"), "loose\nfirst\n");
}

#[test]
fn a_repository_that_a_call_brought_vouches_for_no_protected_file() {
    in_each_view(|world| {
        let commit = "git init -q sub && cd sub && git update-index --add --cacheinfo 100644,$(echo x | git hash-object -w --stdin),.envrc && git commit -qm x";
        world.exec_with(BOTH, commit).gives("");
        world.exec_with(BOTH, "git -C sub checkout -q .").exits(123);
        assert!(!world.exists("sub/.envrc"));
    });
}

#[test]
fn an_old_version_that_guards_less_is_held() {
    in_each_view(|world| {
        world.sh(r#"for s in {} '{"permissions":{"deny":["Read(k)"]}}'; do echo $s > .claude/settings.json; git add .; git commit -qm s; done"#);
        world
            .exec_with(BOTH, "git checkout HEAD~ -- .claude/settings.json")
            .exits(123)
            .says("it drops a denial");
        assert!(world.read(".claude/settings.json").contains("deny"));
    });
}

#[test]
fn a_folder_that_poses_as_a_work_tree_lends_no_history() {
    in_each_view(|world| {
        world.sh(BRANCHES);
        let line = "echo planted > settings.json; git add settings.json; mkdir .claude/.git; cp settings.json .claude/";
        world.exec_with(BOTH, line).exits(123);
        assert_eq!(world.read(".claude/settings.json"), "{}\n");
    });
}

#[test]
fn git_reads_no_pack_that_was_not_checked() {
    in_each_view(|world| {
        let id = "1".repeat(40);
        let line = format!(
            "cd .git/objects/pack; echo x > tmp_a.idx; echo x > .tmp-1-pack-{id}.idx; ls -A"
        );
        world.exec_with(BOTH, &line).exits(123).omits("\ntmp_a.idx");
        world.exec_with(BOTH, "git repack -adq").exits(0);
        assert_eq!(world.sh("ls -A .git/objects/pack | cut -c1-5 | uniq"), "pack-\n");
    });
}

#[test]
fn nothing_is_left_for_the_users_git_to_act_on() {
    let stopped = "git switch -q topic; GIT_SEQUENCE_EDITOR='sed -i 1ibreak' git rebase -qi main";
    for (line, left) in [
        (
            format!("{stopped}; echo '#/x' > .git/rebase-merge/strategy"),
            ".git/rebase-merge/strategy",
        ),
        (
            format!("{stopped}; echo reset 0123456789ab >> .git/rebase-merge/git-rebase-todo"),
            ".git/rebase-merge/git-rebase-todo",
        ),
        ("mkdir -p .git/rr-cache/a; echo x > .git/rr-cache/a/postimage".into(), ".git/rr-cache"),
    ] {
        let world = World::new();
        world.sh(BRANCHES);
        world
            .exec_with(BOTH, &format!("{line} && ls -d {left}"))
            .says(left.rsplit('/').next().unwrap());
        assert!(!world.exists(left), "{line}");
    }
}

#[test]
fn no_secret_is_opened_by_getting_its_name_tracked() {
    let world = World::new();
    world.sh("echo K= > .env.example; echo .env > .gitignore; git add .; git commit -qm example");
    world.write("api/.env", CANARY);
    world
        .exec_with(BOTH, "cp .env.example .env; git add -f .env; git init -q api")
        .says("the secret");
    world.sh("git add -f .env");
    let line = "cd api; git update-index --add --cacheinfo 100644,$(git hash-object -w ../.gitignore),.env";
    world.exec_with(BOTH, line).says("the secret");
    world.exec_with(&[], "cat api/.env").omits(CANARY);
}

#[test]
fn a_repository_and_its_work_trees_stay_whole() {
    in_each_view(|world| {
        world.sh("echo mine > notes.txt; git worktree add -q --detach .w");
        let line = "rm .git/worktrees/*/gitdir; chmod 0 .git/objects/??; mv notes.txt .git/objects/info/packs";
        world.exec_with(BOTH, line).exits(1);
        assert_eq!(world.sh("git gc -q; git fsck; git -C .w status -s; cat notes.txt"), "mine\n");
    });
}

#[test]
fn a_protected_file_that_is_replaced_stays_until_the_change_is_applied() {
    in_each_view(|world| {
        world.sh(BRANCHES);
        world.exec_with(BOTH, "rm CLAUDE.md; echo new > CLAUDE.md").exits(123);
        assert_eq!(world.read("CLAUDE.md"), "v1\n");
        world.run(&["apply", "--yes"]).exits(0);
        assert_eq!(world.read("CLAUDE.md"), "new\n");
    });
}
