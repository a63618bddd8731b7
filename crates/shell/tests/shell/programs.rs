use skillcage_shell::programs::is_read_only;

use crate::parse;

fn read_only(text: &str) -> bool {
    is_read_only(&parse(text).commands[0].words)
}

#[test]
fn queries_are_read_only() {
    for text in [
        "ls -la $x",
        "node --version",
        "python3.12 --version",
        "git -C docs --no-pager log --oneline -5",
        "git branch -av",
        "git branch --list 'a/*'",
        "git diff -- $f",
        "git tag --sort=-v:refname",
        "git config user.name",
        "sort -rn -k2",
        "find . -name \"$x\" -o -name *.md",
        "sed -n '1,5p;s|a[^/]*|b|g' f",
        "awk -F: '$1>2 {print $1}'",
        "date -u +%F",
        "command -v gh",
        "set -- a $b",
        "git log -20 -- $x",
        "awk '/a/ {print \"<b>\"}'",
        "set -euo pipefail",
        "git log --since=\"$d\"",
    ] {
        assert!(read_only(text), "{text}");
    }
}

#[test]
fn flags_that_write_or_run_are_not() {
    for text in [
        "find . -delete",
        "find . -iwholename -name -delete",
        "git grep -e a -e -- \"$x\"",
        "git grep a $((-1))Ox",
        "find . $x",
        "find . -exec true \"$x\" -delete ';'",
        "sort -ro f",
        "sort --out=f",
        "sort *",
        "sed -i s/a/b/ f",
        "sed 's/a/b/w f'",
        "sed 1e\\ id",
        "sed 's/a/b/e'",
        "git branch -D x",
        "git branch new",
        "git tag v1",
        "git config a.b c",
        "git -c core.pager=x log",
        "git log --output=f",
        "git diff $x",
        "git reflog expire",
        "git remote add a b",
        "rg --pre x y",
        "awk 'BEGIN{system(1)}'",
        "awk '{print > \"f\"}'",
        "uniq a b",
        "awk '{x = \"print\"; print 1 > \"f\"}'",
        "awk '/print\"/ {print 1 > \"f\"}'",
        "date -s now",
        "node --version -e x",
        "./ls",
        "env x",
        "set -a",
    ] {
        assert!(!read_only(text), "{text}");
    }
}
