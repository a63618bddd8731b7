//! One history: its steps, and what must hold after each.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use super::observing::{Tree, lines_by, tree_at, write_tree};
use super::shell::Shell;
use crate::harness::{Setting, World, eventually, processes_with};

const STEPS: usize = 24;
const MAX_CALLS: usize = 3;
/// None of these is output, so each needs a grant. The narrow grant covers the first two.
const FILES: &[&str] = &["src/a.py", "src/b.py", "c.py", "d.py"];
const PROTECTED: &str = "CLAUDE.md";
/// A write this soon after a call has closed the same file may pass for the call's.
const TIME_TO_NOTICE_A_CLOSE: Duration = Duration::from_millis(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Grant {
    None,
    Narrow,
    All,
}

struct Call {
    shell: Shell,
    marker: String,
    grant: Grant,
    is_live: bool,
    /// The user's lines that it could have seen when it began.
    first_seen: BTreeSet<String>,
    /// Its lines that were written with success, and are not on the disk.
    pending: BTreeSet<String>,
    was_refused: bool,
    has_draft: bool,
    /// For a preview: the tree that it began with, and its commands, while nothing else has happened.
    alone: Option<(Tree, Vec<String>)>,
}

pub struct History<'a> {
    world: &'a World,
    seed: u64,
    state: u64,
    log: Vec<String>,
    user: Shell,
    calls: Vec<Call>,
    /// What each held change's call could have seen.
    held: BTreeMap<String, BTreeSet<String>>,
    users_commits: Vec<String>,
    /// The file that the user's program has open.
    open_file: Option<&'static str>,
    opened_inode: Option<u64>,
    filler: PathBuf,
    /// For plain bash, on another disk.
    plain: tempfile::TempDir,
}

impl Drop for History<'_> {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.filler);
        if std::thread::panicking() {
            println!(
                "seed {} in {:?}:\n  {}",
                self.seed,
                self.world.setting,
                self.log.join("\n  ")
            );
        }
    }
}

impl<'a> History<'a> {
    pub fn new(world: &'a World, seed: u64, disk: &Path) -> Self {
        let mut user = Shell::start(&mut world.command("bash"));
        let files = "mkdir src; echo keep >src/keep; for f in src/a.py src/b.py c.py CLAUDE.md; do echo user-$f >$f; done";
        assert!(
            user.run(&format!("{files}; git add .; git commit -qm files; git branch other"))
                .unwrap()
                .0
        );
        Self {
            world,
            seed,
            state: seed.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            log: Vec::new(),
            user,
            calls: Vec::new(),
            held: BTreeMap::new(),
            users_commits: Vec::new(),
            open_file: None,
            opened_inode: None,
            filler: disk.join("filler"),
            plain: tempfile::tempdir().unwrap(),
        }
    }

    fn pick(&mut self, count: usize) -> usize {
        self.state = self
            .state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.state >> 33) as usize % count
    }

    fn file(&mut self) -> &'static str {
        FILES[self.pick(FILES.len())]
    }

    fn tree(&self) -> Tree {
        tree_at(&self.world.project)
    }

    fn is_disk_full(&self) -> bool {
        self.filler.exists()
    }

    fn say(&mut self, step: String) {
        self.log.push(step);
    }

    /// Gives the number of steps.
    pub fn play(mut self) -> usize {
        for _ in 0..STEPS {
            let (call, step) = (self.pick(self.calls.len().max(1)), self.pick(100));
            match step {
                _ if self.is_disk_full() && step % 3 == 0 => self.free_disk(),
                0..14 if self.calls.len() < MAX_CALLS => self.start_call(),
                0..56 if self.calls.is_empty() => self.start_call(),
                0..42 => self.write_in_call(call),
                42..53 => self.end_call(call),
                53..56 => self.kill_call(call),
                56..80 if self.is_disk_full() => self.free_disk(),
                56..80 => self.act_as_user(),
                80..97 => self.decide(),
                _ => self.fill_disk(),
            }
            self.check_repository();
        }
        self.free_disk();
        while !self.calls.is_empty() {
            self.end_call(0);
        }
        self.check_repository();
        self.world.exec("true").exits(0);
        self.log.len()
    }

    fn check_repository(&mut self) {
        assert!(self.user.run("git fsck --no-dangling").unwrap().0, "git fsck fails");
        if !self.users_commits.is_empty() {
            let reached = self.user.run("git rev-list --branches").unwrap().1;
            assert!(
                self.users_commits.iter().all(|id| reached.contains(id)),
                "a commit of the user's is gone"
            );
        }
    }

    /// Whatever of the user's has left the files must be among `may_go`, and be stored for `undo`.
    fn check_users_lines(&self, before: &Tree, may_go: &BTreeSet<String>) {
        let gone = &lines_by("user-", before) - &lines_by("user-", &self.tree());
        assert!(gone.is_subset(may_go), "the user has lost {gone:?}");
        assert!(
            gone.is_empty() || gone.is_subset(&lines_by("user-", &self.stored())),
            "{gone:?} cannot be brought back"
        );
    }

    fn stored(&self) -> Tree {
        tree_at(&self.world.path("~/.local/state/skillcage/changes"))
    }

    fn open_inode(&self) -> Option<u64> {
        self.inode_at_open_path().filter(|inode| Some(*inode) == self.opened_inode)
    }

    /// A call may have put another file there, as it could without a sandbox.
    fn inode_at_open_path(&self) -> Option<u64> {
        Some(self.world.path(self.open_file?).metadata().ok()?.ino())
    }

    /// Gives what it makes of `tree`.
    fn in_plain_bash(&self, tree: &Tree, commands: &str) -> Tree {
        write_tree(tree, self.plain.path());
        Command::new("bash")
            .args(["-c", commands])
            .current_dir(&self.plain)
            .stderr(Stdio::null())
            .status()
            .unwrap();
        tree_at(self.plain.path())
    }

    fn disturb_calls(&mut self, but: Option<usize>) {
        self.calls
            .iter_mut()
            .enumerate()
            .filter(|(index, _)| Some(*index) != but)
            .for_each(|(_, call)| call.alone = None);
    }

    fn start_call(&mut self) {
        let grant = [Grant::None, Grant::Narrow, Grant::All, Grant::All][self.pick(4)];
        let flags: &[&str] = match grant {
            Grant::None => &[],
            Grant::Narrow => &["--allow-write", "src"],
            Grant::All => &["--grant", "project-write", "--grant", "git-write"],
        };
        self.say(format!("call {} starts with {grant:?}", self.calls.len()));
        let (before, marker) =
            (self.tree(), format!("{}/call-{}.", self.world.root.display(), self.log.len()));
        let words = [&["exec", "any"], flags, &["--", "bash", "-s", &marker]].concat();
        let mut shell = Shell::start(&mut self.world.skillcage(&words));
        if shell.run("true").is_none() {
            let ran = shell.end();
            assert!(self.is_disk_full(), "{ran:?}");
            return assert_eq!(self.tree(), before);
        }
        let is_brokered =
            matches!(self.world.setting, Setting::Brokered | Setting::BrokeredOrdinaryUser);
        // Where the disk has no room for an overlay, the call falls back on the brokered view.
        let has_own_processes = shell.run("test $$ -lt 100 && test $PPID = 1").unwrap().0;
        assert!(has_own_processes != is_brokered || self.is_disk_full());
        let is_live = grant == Grant::All || !has_own_processes;
        let (first_seen, alone) = (lines_by("user-", &before), Some((before, Vec::new())));
        self.calls.push(Call {
            shell,
            marker,
            grant,
            is_live,
            first_seen,
            pending: BTreeSet::new(),
            was_refused: false,
            has_draft: false,
            alone,
        });
    }

    /// A command, the paths that it changes, and whether it only adds its line.
    fn command(&mut self, line: &str) -> (String, Vec<&'static str>, bool) {
        let (one, other) = (self.file(), self.file());
        match self.pick(12) {
            0..3 => (format!("echo {line} >>{one}"), vec![one], true),
            3 => (format!("echo {line} >{one}"), vec![one], false),
            4 | 5 => (format!("test -s {one} && sed -i '$a {line}' {one}"), vec![one], true),
            6 => (format!("rm {one}"), vec![one], false),
            7 | 8 => (format!("mv {one} {other}"), vec![one, other], false),
            9 => (format!("echo {line} >>{PROTECTED}"), vec![PROTECTED], true),
            _ => ("git add -u && git commit -q --allow-empty -m call".into(), Vec::new(), true),
        }
    }

    fn write_in_call(&mut self, index: usize) {
        let line = format!("call-{}", self.log.len());
        let (command, paths, only_adds) = self.command(&line);
        self.say(format!("call {index}: {command}"));
        let (before, refs) = (self.tree(), self.refs());
        let Call { grant, is_live, .. } = self.calls[index];
        let is_granted = match grant {
            Grant::None => false,
            Grant::Narrow => !paths.is_empty() && paths.iter().all(|path| path.starts_with("src/")),
            Grant::All => !paths.contains(&PROTECTED),
        };
        let has_succeeded = self.calls[index].shell.run(&command).unwrap().0;
        let after = self.tree();
        if !(is_live && is_granted) {
            assert_eq!(
                (&after, self.refs()),
                (&before, refs),
                "a write that is not granted is on the disk"
            );
        } else if paths.is_empty() {
            // git may stage the call's own draft of the protected file, and that needs a person's word.
            let has_draft = self.calls[index].has_draft;
            assert!(
                after == before && (has_succeeded || has_draft || self.is_disk_full()),
                "a granted commit has failed"
            );
        } else if !self.is_disk_full() {
            assert_eq!(
                after,
                self.in_plain_bash(&before, &command),
                "plain bash leaves something else"
            );
        }
        self.check_users_lines(
            &before,
            &if only_adds { BTreeSet::new() } else { lines_by("user-", &before) },
        );
        if is_live && is_granted {
            self.disturb_calls(Some(index));
            std::thread::sleep(TIME_TO_NOTICE_A_CLOSE * u32::from(command.starts_with("echo")));
        }
        let would_change = !paths.is_empty()
            && !is_granted
            && is_live
            && self.in_plain_bash(&before, &command) != before;
        let is_disk_full = self.is_disk_full();
        let call = &mut self.calls[index];
        call.has_draft |= paths.contains(&PROTECTED);
        call.was_refused |= would_change && !has_succeeded && !is_disk_full;
        if !only_adds {
            call.pending.clear();
        }
        if has_succeeded && command.contains(&line) && !(is_live && is_granted) {
            call.pending.insert(line);
        }
        match &mut call.alone {
            Some((_, commands)) if is_granted && !is_disk_full => commands.push(command),
            alone => *alone = None,
        }
    }

    fn refs(&mut self) -> String {
        self.user.run("git show-ref --head").unwrap().1
    }

    fn end_call(&mut self, index: usize) {
        let (before, refs, inode) = (self.tree(), self.refs(), self.open_inode());
        let call = self.calls.remove(index);
        let ran = call.shell.end();
        self.say(format!("call {index} ends with {}: {:?}", ran.status, ran.stderr));
        let after = self.tree();
        assert_eq!(
            (self.refs(), inode.and(self.open_inode())),
            (refs, inode),
            "the end of a call has moved a ref or an open file"
        );
        let is_granted = |path: &PathBuf| {
            !call.is_live && call.grant == Grant::Narrow && path.starts_with("src")
        };
        let changed =
            before.keys().chain(after.keys()).filter(|path| before.get(*path) != after.get(*path));
        assert!(
            changed.clone().all(is_granted),
            "the end of a call has changed {:?}",
            Vec::from_iter(changed)
        );
        self.check_users_lines(&before, &call.first_seen);
        if let Some(id) =
            ran.stderr.split("`skillcage changes ").nth(1).and_then(|rest| rest.get(..8))
        {
            self.held.insert(id.to_owned(), call.first_seen);
        }
        if ran.status == 125 && self.is_disk_full() {
            return self.disturb_calls(None);
        }
        assert!([0, 123].contains(&ran.status), "{ran:?}");
        assert!(
            !call.was_refused || (ran.status == 123 && ran.stderr.contains("[skillcage: blocked")),
            "a refusal went unsaid"
        );
        let missing = &call.pending - &lines_by("call-", &after);
        assert!(missing.is_empty() || ran.status == 123, "{missing:?} vanished with status 0");
        assert!(
            missing.is_empty() || missing.is_subset(&lines_by("call-", &self.stored())),
            "{missing:?} is not held"
        );
        if let Some((first, commands)) =
            call.alone.filter(|_| !call.is_live && self.open_file.is_none() && !self.is_disk_full())
        {
            assert_eq!(
                after,
                self.in_plain_bash(&first, &commands.join("; ")),
                "plain bash leaves something else"
            );
        }
        if after != before {
            self.disturb_calls(None);
        }
    }

    /// Half the time it is killed in the middle of a command.
    fn kill_call(&mut self, index: usize) {
        let (before, mut call) = (self.tree(), self.calls.remove(index));
        let (command, _, only_adds) = self.command(&format!("call-{}", self.log.len()));
        let is_busy = self.pick(2) == 0;
        self.say(format!(
            "call {index} is killed{}",
            if is_busy { format!(" in: {command}") } else { String::new() }
        ));
        if is_busy {
            call.shell.send(&command);
            std::thread::sleep(Duration::from_micros(self.pick(12_000) as u64));
        }
        call.shell.kill();
        eventually(|| processes_with(&call.marker).is_empty());
        let (left, refs) = (self.tree(), self.refs());
        assert!(left == before || (is_busy && call.is_live), "a kill has changed the files");
        // git's lock goes when the journal is read, and for that the supervisor must have gone too.
        eventually(|| {
            self.world.run(&["changes"]).status == 0
                && (self.is_disk_full() || self.running_calls() <= self.calls.len())
        });
        let without_temporaries = |tree: Tree| {
            Tree::from_iter(tree.into_iter().filter(|(path, _)| path.extension().is_some()))
        };
        let is_named = |tree: Tree| {
            Tree::from_iter(
                without_temporaries(tree)
                    .into_iter()
                    .filter(|(path, _)| !path.to_string_lossy().contains("staged")),
            )
        };
        assert_eq!(
            (is_named(self.tree()), self.refs()),
            (is_named(left), refs),
            "recovery has taken something back"
        );
        self.check_users_lines(
            &before,
            &if only_adds || !is_busy { BTreeSet::new() } else { lines_by("user-", &before) },
        );
        self.disturb_calls(None);
        // What is changed this soon after a kill may pass for the call's.
        std::thread::sleep(Duration::from_millis(if is_busy && self.is_disk_full() {
            350
        } else {
            0
        }));
    }

    fn running_calls(&self) -> usize {
        let inside =
            |dir: PathBuf| dir.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let stores = inside(self.world.path("~/.local/state/skillcage/changes"));
        stores
            .flat_map(|store| inside(store.join("work")))
            .flat_map(|skill| inside(skill.join("calls")))
            .count()
    }

    fn act_as_user(&mut self) {
        let (line, file) = (format!("user-{}", self.log.len()), self.file());
        let command = match self.pick(11) {
            0..3 => format!("echo {line} >>{file}"),
            3 | 4 => format!("{{ cat {file}; echo {line}; }} >saving; mv saving {file}"),
            5 | 6 => {
                "git add -A && git commit -q --allow-empty -m user && git rev-parse HEAD".into()
            }
            7 => format!("git switch -q {}", ["main", "other"][self.pick(2)]),
            8 => "git gc -q".into(),
            _ => match self.open_file.take() {
                Some(_) => format!("echo {line} >&7; exec 7>&-"),
                None => format!("exec 7>>{}", self.open_file.insert(file)),
            },
        };
        self.say(format!("user: {command}"));
        let (has_succeeded, output) = self.user.run(&command).unwrap();
        assert!(has_succeeded || command.contains("switch"), "the user's command has failed");
        if command.starts_with("exec 7>>") {
            self.opened_inode = self.inode_at_open_path();
        }
        self.users_commits.extend(output.lines().map(str::to_owned));
        self.disturb_calls(None);
    }

    /// Applies, undoes or discards a change, and is sometimes killed at it.
    fn decide(&mut self) {
        let listed = self.world.run(&["changes", "--format", "json"]).exits(0).json();
        let open: Vec<_> = listed
            .as_array()
            .unwrap()
            .iter()
            .filter(|header| header["status"] != "undone")
            .collect();
        if open.is_empty() {
            return self.start_call();
        }
        let header = open[self.pick(open.len())];
        let id = header["id"].as_str().unwrap();
        let words = match (header["status"] == "held", self.pick(6)) {
            (true, 0) => vec!["discard", id],
            (true, 1 | 2) => vec!["apply", id, "--yes", "--skip-conflicts"],
            (true, _) => vec!["apply", id, "--yes"],
            (false, _) => vec!["undo", id, "--yes"],
        };
        let (before, inode) = (self.tree(), self.open_inode());
        let is_killed = self.pick(5) == 0 && !self.is_disk_full();
        let said = if is_killed {
            let mut child = self
                .world
                .skillcage(&words)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap();
            std::thread::sleep(Duration::from_micros(self.pick(25_000) as u64));
            child.kill().and(child.wait()).unwrap();
            // The git that it has started may still hold a lock.
            eventually(|| processes_with(&format!("skillcage {} {id}", words[0])).is_empty());
            self.world.run(&["changes"]).exits(0)
        } else {
            self.world.run(&words)
        };
        self.say(format!(
            "{}{}: {:?}",
            words.join(" "),
            if is_killed { ", killed" } else { "" },
            said.stderr
        ));
        assert!(said.status <= 1 || self.is_disk_full(), "{said:?}");
        assert!(
            (said.status == 0 && words[0] != "discard") || self.tree() == before,
            "it has failed, and changed the files"
        );
        assert_eq!(inode.and(self.open_inode()), inode, "an open file was replaced");
        let may_go = self.held.get(id).filter(|_| words[0] == "apply").cloned().unwrap_or_default();
        self.check_users_lines(&before, &may_go);
        self.disturb_calls(None);
    }

    fn fill_disk(&mut self) {
        self.say("the disk fills".into());
        let mut filler =
            std::fs::File::options().append(true).create(true).open(&self.filler).unwrap();
        assert!(std::io::copy(&mut std::io::repeat(1), &mut filler).is_err());
    }

    fn free_disk(&mut self) {
        if std::fs::remove_file(&self.filler).is_ok() {
            self.say("the disk has room again".into());
            self.world.run(&["changes"]).exits(0);
        }
    }
}
