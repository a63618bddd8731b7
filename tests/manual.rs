//! The manual's examples work, and the flags, files and tests that it names exist.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::World;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<(PathBuf, String)> {
    let in_docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let on_top = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| root().join(name));
    let paths = in_docs.chain(on_top).filter(|path| path.extension() == Some("md".as_ref()));
    paths.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// The content of each fence in one of these languages, in order.
fn fences<'a>(page: &'a str, languages: &[&str]) -> Vec<&'a str> {
    let all = page.split("\n```").skip(1).step_by(2).filter_map(|fence| fence.split_once('\n'));
    all.filter(|(language, _)| languages.contains(language)).map(|(_, text)| text).collect()
}

#[test]
fn the_tutorial_goes_as_it_says() {
    let (mut world, page) = (World::new(), include_str!("../docs/tutorial.md"));
    world.link("../tour-bin/skillcage", world.binary());
    world.add_to_path("../tour-bin");
    let mut script = String::from("exec 2>&1\n");
    for line in fences(page, &["sh", "console"]).join("\n").lines() {
        let answered = line.replace("skillcage apply ", "skillcage apply --yes ");
        script += &(answered.replace("skillcage undo ", "skillcage undo --yes ") + "\n");
    }
    let (command, shown) = fences(page, &["console"])[0].split_once('\n').unwrap();
    let script = script.replace(&format!("{command}\n{shown}"), &command[2..]);
    let printed = world.sh(&script);

    assert!(printed.contains(shown) && printed.contains("DANGEROUS"), "{printed}");
    let notes: Vec<_> = printed.lines().filter(|line| line.starts_with("Read t")).collect();
    assert_eq!(notes, ["Read teh manual.", "Read the manual.", "Read teh manual."]);
    assert!(world.exists("tour/plan.txt") && !world.exists("tour/CLAUDE.md"));
}

#[test]
fn each_example_of_a_policy_loads() {
    let (world, mut count) = (World::new(), 0);
    for (path, page) in pages() {
        for example in
            fences(&page, &["yaml"]).iter().filter_map(|text| text.strip_prefix("version: 1\n"))
        {
            world.managed_policy(&example.replace("DIGEST", &"a".repeat(64)));
            let ran = world.run(&["doctor"]);
            assert!(!ran.stdout.contains("FAIL  policy"), "{}: {ran:?}", path.display());
            count += 1;
        }
    }
    assert!(count > 10);
    world.managed_policy("unknown-key: 1");
    world.run(&["doctor"]).says("FAIL  policy");
}

#[test]
fn each_flag_of_an_example_exists() {
    let (world, mut count) = (World::new(), 0);
    for (path, page) in pages() {
        let examples = fences(&page, &["sh", "console"]).join("\n");
        let lines = examples.lines().map(|line| line.trim_start_matches("$ "));
        for line in lines.filter_map(|line| line.strip_prefix("skillcage ")) {
            let is_own = |word: &&str| !["#", "--", "-c", "|", "&&"].contains(word);
            let words: Vec<_> = line.split_whitespace().take_while(is_own).collect();
            let depth = if ["audit", "wasm"].contains(&words[0]) { 2 } else { 1 };
            let command = words.iter().take(depth).filter(|word| !word.starts_with('-'));
            let asked: Vec<_> = command.copied().chain(["--help"]).collect();
            let help = world.run(&asked).exits(0).stdout;
            for flag in words.iter().filter(|word| word.starts_with("--")) {
                assert!(help.contains(flag), "{}: {line}", path.display());
                count += 1;
            }
        }
    }
    assert!(count > 20);
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let anchor_of = |heading: &str| {
        let kept = |c: &char| c.is_alphanumeric() || "-_ ".contains(*c);
        heading.chars().filter(kept).collect::<String>().trim().to_lowercase().replace(' ', "-")
    };
    let mut broken = Vec::new();
    for (path, page) in pages() {
        let targets = page.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for target in targets.filter(|target| !target.contains("://")) {
            let (name, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if name.is_empty() { path.clone() } else { path.with_file_name(name) };
            let text = fs::read_to_string(&file).unwrap_or_default();
            let is_meant = |line: &str| line.starts_with('#') && anchor_of(line) == anchor;
            if !file.exists() || !(anchor.is_empty() || text.lines().any(is_meant)) {
                broken.push(format!("{}: {target}", path.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn each_test_and_file_on_the_auditors_page_exists() {
    let world = World::new();
    let in_checkout = |script: &str| world.sh(&format!("cd '{}'; {script}", root().display()));
    let functions = in_checkout("grep -rhoE 'fn [a-z_0-9]+' tests crates --include='*.rs'");
    let mut missing = String::new();
    for name in include_str!("../docs/auditing.md").split('`').skip(1).step_by(2) {
        let is_test = name.matches('_').count() > 2 && !name.contains(['.', '/', ' ']);
        if is_test && !functions.lines().any(|line| line[3..] == *name) {
            missing += name;
        } else if let Some((top, rest)) = name.split_once('/').filter(|_| name.ends_with(".rs")) {
            let folder =
                if top == "linux" { "sandbox/src/linux".into() } else { format!("{top}/src") };
            missing += &in_checkout(&format!(
                "for f in crates/{folder}/{rest}; do [ -e $f ] || echo $f; done"
            ));
        }
    }
    assert_eq!(missing, "");
}
