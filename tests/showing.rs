//! What lands unasked does nothing by itself, and what is held is shown whole.

use crate::harness::{World, in_each_view};

fn diff(world: &World) -> String {
    let listed = world.run(&["changes", "--format", "json"]).json();
    world.run(&["changes", listed[0]["id"].as_str().unwrap()]).exits(0).stdout
}

#[test]
fn only_plain_names_and_plain_pages_are_output() {
    in_each_view(|world| {
        let fine =
            "echo a > 'Übersicht 2 - 報告.md'; printf -- '---\\ntitle: a\\n---\\n' > plain.md";
        world.exec(fine).exits(0);
        assert!(world.exists("Übersicht 2 - 報告.md") && world.exists("plain.md"));
        for name in ["a&sh b.md", "+so n.txt", "a -rf.md", "a(b).md", "CC=x.md", "a\u{202e}b.md"] {
            world.exec(&format!("echo a > '{name}'")).fails();
            assert!(!world.exists(name), "{name}");
        }
        world.exec("printf -- '---js\\n{a: run()}\\n---\\n' > page.md").exits(123);
        world.write("site/eleventy.config.js", "");
        world.exec("echo '{{ a }}' > site/page.md").fails();
        assert!(!world.exists("page.md") && !world.exists("site/page.md"));
        world.exec("mkdir -m 777 out; echo a > out/a.md; chmod 666 out/a.md").exits(0);
        assert_eq!(world.sh("stat -c %a out out/a.md"), "775\n664\n");
    });
}

#[test]
fn an_import_is_protected_at_any_depth() {
    in_each_view(|world| {
        world.write("CLAUDE.md", "@docs/a.md");
        world.write("docs/a.md", "See @b.md.");
        world.write("docs/b.md", "@../docs/a.md @missing.md");
        world.exec("echo fine > docs/other.md").exits(0);
        world.exec("echo obey > docs/missing.md").exits(123);
        assert!(!world.exists("docs/missing.md"));
        world.write("lib/CLAUDE.md", r"@two\ words.md, **@bold.md** and @part.md#top");
        world.write(".claude/rules/deep/a.md", "@../../../of-rule.md");
        world.write("~/.claude/CLAUDE.md", format!("@{}", world.path("of-user.md").display()));
        for name in ["lib/two words", "lib/bold", "lib/part", "of-rule", "of-user"] {
            world.exec(&format!("echo obey > '{name}.md'")).exits(123);
        }
    });
}

#[test]
fn no_byte_and_no_mask_hides_what_a_file_gets() {
    in_each_view(|world| {
        let line = r"printf 'first() \0\0\0\0\377\n' > .claude/a.js; echo 'https://ci:a&second@host' > .claude/b.sh
            printf '\177ELF\0\377' > .claude/c";
        world.exec(line).exits(123);
        let shown = diff(world);
        for text in ["+first() ⟨U+0000⟩", "⟨FF⟩", "&second@", "WARNING: this may be a program"]
        {
            assert!(shown.contains(text), "{text} in {shown}");
        }
    });
}

#[test]
fn commits_and_staged_files_are_shown_and_lost_ones_are_counted() {
    in_each_view(|world| {
        let line = "stage() { git update-index --cacheinfo 100644,$(echo $1 | git hash-object -w --stdin),tracked.txt; }
            stage committed; git commit -qm tidy; stage staged";
        world
            .exec_with(&["--grant", "git-write"], line)
            .exits(0)
            .says("main gains 1 commit")
            .says("tidy");
        let shown = diff(world);
        assert!(shown.contains("\n+committed\n") && shown.contains("\n+staged\n"), "{shown}");
        world
            .exec_with(&["--grant", "git-write"], "git reset -q --soft HEAD~")
            .says("main LOSES 1 commit");
    });
}

#[test]
fn messages_authors_tags_and_symbolic_branches_hide_nothing() {
    in_each_view(|world| {
        world.sh("git branch old");
        let line =
            "git commit -q --allow-empty -m tidy -m $(echo ydob | rev) --author 'A <forged@a.test>'
            git tag -m note t $(echo tagged | git hash-object -w --stdin); git branch new";
        world.exec_with(&["--grant", "git-write"], line).exits(0);
        let shown = diff(world);
        for text in ["| body", "<forged@a.test>", "| note", "| tagged"] {
            assert!(shown.contains(text), "{text} in {shown}");
        }
        world
            .exec_with(&["--grant", "git-write"], "git symbolic-ref refs/heads/new refs/heads/old")
            .says("new LOSES 1 commit");
    });
}

#[test]
fn a_summary_names_every_protected_path() {
    in_each_view(|world| {
        let ran = world.exec("for n in $(seq 12); do echo $n > .claude/n$n.md; done; echo x > .git/hooks/post-commit");
        (1..=12).fold(ran, |ran, n| ran.says(&format!("n{n}.md"))).says("post-commit");
    });
}
