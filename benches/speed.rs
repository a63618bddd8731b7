//! Times whole processes side by side: `benches/run` installs the peers and starts this.
//!
//! The commands of a group take turns, so that a busy machine slows them all alike.
#![expect(clippy::unwrap_used, reason = "a benchmark that cannot set up should stop")]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use skillcage_engine::{Engine, Overrides, Places};

const SKILLCAGE: &str = env!("CARGO_BIN_EXE_skillcage");
const STATUS: &str = "git status --short | head -5";
const BUBBLEWRAP: &str =
    "bwrap --ro-bind / / --dev /dev --proc /proc --unshare-all --die-with-parent --new-session --";
const HELLO: &str = r#"(module
  (import "wasi_snapshot_preview1" "fd_write" (func $write (param i32 i32 i32 i32) (result i32)))
  (memory (export "memory") 1) (data (i32.const 0) "\08\00\00\00\03\00\00\00hi\n")
  (func (export "_start") (drop (call $write (i32.const 1) (i32.const 0) (i32.const 1) (i32.const 20)))))"#;

/// The name, the project and the script of each.
const JOBS: [(&str, &str, &str); 7] = [
    (
        "starting Python",
        "build",
        "/usr/bin/python3 -c 'import asyncio, http.server, unittest, sqlite3, decimal'",
    ),
    ("make", "build", "make -s -B -j2 && rm *.o"),
    ("500 programs", "build", "for i in {1..500}; do cat f1.c; done"),
    ("unpacking 10,000 files", "build", "mkdir new && tar xf files.tar -C new && rm -r new"),
    ("git status", "large", "git status --short"),
    ("rg", "large", "rg absent . || [ $? = 1 ]"),
    (
        "Python reads",
        "large",
        r#"/usr/bin/python3 -c 'import glob; [open(f).read() for f in glob.glob("*/*/*")]'"#,
    ),
];

struct Bench {
    root: PathBuf,
    filter: String,
}

fn main() {
    let launcher = skillcage_engine::init();
    let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
    let filter = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let bench = Bench { root: scratch.path().into(), filter };
    bench.write(
        "home/.claude/skills/status/SKILL.md",
        &format!("---\nallowed-tools: Bash\n---\n!`{STATUS}`"),
    );
    bench.repository("small", 20);

    let bare = ["bash", "-c", STATUS];
    let under = |peer: &'static str| peer.split(' ').chain(bare).collect::<Vec<_>>();
    let render = vec![SKILLCAGE, "render", "status"];
    let peers = [
        ("bubblewrap", under(BUBBLEWRAP)),
        ("codex sandbox", under("codex sandbox --")),
        ("srt", vec!["srt", "-c", STATUS]),
    ];
    bench.compare(
        "render, 20 files",
        "small",
        60,
        [vec![("bare", bare.to_vec()), ("skillcage", render.clone())], peers.to_vec()].concat(),
    );

    bench.write("home/.claude/skills/status/hi.sh", "#!/bin/sh\necho hi");
    bench.write("home/.claude/skills/status/hi.wat", HELLO);
    let call = |script, policy| vec![SKILLCAGE, "exec", "status", "--policy", policy, "--", script];
    let validate =
        concat!(env!("CARGO_MANIFEST_DIR"), "/examples/validate-json/scripts/validate.wasm");
    bench.write("small/empty.json", "{}");
    let helpers = vec![
        ("native script", call("./hi.sh", "standard")),
        ("helper", call("./hi.wat", "standard")),
        ("helper, wasm-only", call("./hi.wat", "wasm-only")),
        (
            "JSON Schema helper",
            vec![SKILLCAGE, "wasm", "run", validate, "empty.json", "empty.json"],
        ),
    ];
    bench.compare("helper start", "small", 60, helpers);
    bench.validators(launcher);

    bench.checking();
    bench.download();
    bench.growth();

    let confined = |line| {
        vec![
            ("bare", vec!["bash", "-c", line]),
            ("skillcage", vec![SKILLCAGE, "exec", "status", "-c", line]),
        ]
    };
    bench.compare(
        "computing",
        "small",
        21,
        confined("awk 'BEGIN { for (i = 0; i < 2e7; i++) sum += i }'"),
    );
    bench.ordinary_work();
    bench.other_commands();
    bench.large_inputs();
    bench.python_helper();
    bench.plugin_hook();
    bench.applying();
    bench.bash_call();
    bench.python_validator();
    bench.summing_up();
}

impl Bench {
    fn wants(&self, group: &str) -> bool {
        group.contains(&self.filter)
    }

    fn write(&self, path: &str, content: &str) {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    /// Twenty files to a folder, and an untracked `.env` in every fiftieth folder.
    fn repository(&self, name: &str, files: usize) {
        for file in 0..files {
            let folder = format!("{name}/package{}/module{}", file / 1000, file / 20);
            self.write(&format!("{folder}/file{file}.txt"), "some text\n");
            if file % 1000 == 999 {
                self.write(&format!("{folder}/.env"), "A=1\n");
            }
        }
        let commit = "git init -q && echo .env >.gitignore && git add . && git -c gc.auto=0 -c user.name=b -c user.email=b@example.test commit -qm all";
        // git reads every file that is as young as the index, so the index is refreshed later.
        self.time(name, &["bash", "-c", &format!("{commit} && sleep 2.1 && git status")]).unwrap();
    }

    /// `None` if the program is missing or fails.
    fn time(&self, dir: &str, argv: &[&str]) -> Option<Duration> {
        let mut command = Command::new(argv[0]);
        let path = format!(
            "/usr/local/bin:/usr/bin:/bin:{}",
            std::env::var("PEERS_PATH").unwrap_or("/usr/bin".into())
        );
        command
            .args(&argv[1..])
            .current_dir(self.root.join(dir))
            .env_clear()
            .env("HOME", self.root.join("home"))
            .env("PATH", path);
        let started = Instant::now();
        let status = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .ok()?;
        status.success().then(|| started.elapsed())
    }

    fn compare(&self, group: &str, dir: &str, rounds: usize, commands: Vec<(&str, Vec<&str>)>) {
        if !self.wants(group) {
            return;
        }
        println!("{group}");
        let (working, missing): (Vec<_>, Vec<_>) =
            commands.into_iter().partition(|(_, argv)| self.time(dir, argv).is_some());
        let mut samples = vec![Vec::new(); working.len()];
        for _ in 0..rounds {
            samples
                .iter_mut()
                .zip(&working)
                .for_each(|(times, (_, argv))| times.push(self.time(dir, argv).unwrap()));
        }
        let medians: Vec<_> = samples.into_iter().map(median_ms).collect();
        for ((name, argv), median) in working.iter().zip(&medians) {
            let peak = self.peak_megabytes(dir, argv).unwrap_or(f64::NAN);
            println!("  {name:26} {median:9.2} ms {:7.2}x {peak:7.1} MB", median / medians[0]);
        }
        missing.iter().for_each(|(name, _)| println!("  {name:20} is missing, or failed"));
    }

    /// Each job is a script, as a skill's would be.
    fn ordinary_work(&self) {
        if !self.wants("ordinary work") {
            return;
        }
        self.repository("large", 50_000);
        self.repository("build", 20);
        for file in 0..60 {
            let code = format!(
                "#include <stdio.h>\n#include <pthread.h>\nint f{file}(void) {{ return puts(\"x\"); }}\n"
            );
            self.write(&format!("build/f{file}.c"), &code);
        }
        self.write("build/Makefile", "all: $(patsubst %.c,%.o,$(wildcard *.c))\n");
        let pack = "tar cf ../build/files.tar --exclude=.env package?";
        self.time("large", &["bash", "-c", pack]).unwrap();
        self.write("srt.json", r#"{"network": {"allowedDomains": [], "deniedDomains": []}, "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []}}"#);
        let script = self.root.join("home/.claude/skills/status/job.sh").display().to_string();
        self.write("reporting/skillcage/policy.yaml", "version: 1\nmode: report");
        let config = format!("XDG_CONFIG_HOME={}/reporting", self.root.display());
        for (name, dir, line) in JOBS {
            self.write(&script, line);
            let project = self.root.join(dir).display().to_string();
            let under = |start: &[&'static str]| [start, &["bash", script.as_str()]].concat();
            let live = under(&[SKILLCAGE, "exec", "status", "--grant", "project-write", "--"]);
            let mut bubblewrap: Vec<_> = BUBBLEWRAP.trim_end_matches(" --").split(' ').collect();
            bubblewrap.extend(["--tmpfs", "/tmp", "--bind", &project, &project, "bash", &script]);
            let mut reporting = vec!["env", &config];
            reporting.extend(&live);
            let commands = vec![
                ("bare", under(&[])),
                ("live", live.clone()),
                ("preview", under(&[SKILLCAGE, "exec", "status", "--"])),
                ("brokered", [vec!["env", "SKILLCAGE_VIEW=brokered"], live].concat()),
                ("report mode", reporting),
                ("bubblewrap", bubblewrap),
                (
                    "codex sandbox",
                    under(&["codex", "sandbox", "-c", "sandbox_mode=workspace-write", "--"]),
                ),
                ("srt", under(&["srt", "--settings", "../srt.json"])),
            ];
            self.compare(&format!("ordinary work: {name}"), dir, 5, commands);
        }
    }

    fn large_inputs(&self) {
        if !self.wants("large inputs") {
            return;
        }
        self.write("home/.claude/skills/big/SKILL.md", "---\nallowed-tools: Bash\n---");
        self.write("denied/.claude/settings.json", r#"{"permissions": {"deny": ["Read(./.env)", "Read(./.env.*)", "Read(./secrets/**)"]}}"#);
        for (dir, count) in [("home/.claude/skills/big", 20_000), ("denied", 200_000)] {
            (0..count).for_each(|file| {
                self.write(&format!("{dir}/{}/{}/{file}.txt", file / 1000, file / 20), "text")
            });
        }
        for link in 0..50_000 {
            let dir = self.root.join(format!("links/node_modules/{}/{}", link / 1000, link / 10));
            fs::create_dir_all(&dir)
                .and_then(|()| {
                    std::os::unix::fs::symlink("../../0/0", dir.join(format!("l{link}")))
                })
                .unwrap();
        }
        self.time("small", &[SKILLCAGE, "approve", "big", "--yes"]).unwrap();
        self.repository("ignoring", 20);
        self.write("ignoring/.gitignore", "node_modules\n");
        for folder in 0..40_000 {
            self.write(&format!("ignoring/node_modules/{}/{folder}/index.js", folder / 40), "");
        }
        std::thread::sleep(Duration::from_secs(3));
        for (name, dir, skill) in [
            ("20,000 approved files", "small", "big"),
            ("200,000 files, deny rules", "denied", "status"),
            ("50,000 links", "links", "status"),
            ("40,000 ignored folders", "ignoring", "status"),
        ] {
            self.compare(
                "large inputs",
                dir,
                5,
                vec![(name, vec![SKILLCAGE, "exec", skill, "-c", "true"])],
            );
        }
    }

    fn python_helper(&self) {
        if !self.wants("Python helper") {
            return;
        }
        let script = "../home/.claude/skills/counting/count.py";
        self.write("home/.claude/skills/counting/SKILL.md", "");
        self.write(&script[3..], include_str!("../examples/word-count/scripts/count.py"));
        self.time("small", &[SKILLCAGE, "wasm", "build", script]);
        let call = |name| {
            vec![
                SKILLCAGE,
                "exec",
                "counting",
                "--",
                name,
                "../home/.claude/skills/counting/count.py",
            ]
        };
        self.compare(
            "Python helper",
            "small",
            30,
            vec![
                ("python3", vec!["/usr/bin/python3", script, script]),
                ("helper", call("./count.wasm")),
            ],
        );
    }

    fn plugin_hook(&self) {
        if !self.wants("plugin hook") {
            return;
        }
        self.write("plugin/.claude-plugin/plugin.json", r#"{"name": "p"}"#);
        self.write(
            "plugin/hooks/hooks.json",
            r#"{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "echo done"}]}]}}"#,
        );
        self.time("small", &[SKILLCAGE, "approve", "../plugin", "--yes"]).unwrap();
        let prefix = self.root.join("skillcage-shell-prefix");
        std::os::unix::fs::symlink(SKILLCAGE, &prefix).unwrap();
        let root = format!("CLAUDE_PLUGIN_ROOT={}", self.root.join("plugin").display());
        let commands = vec![
            ("bare", vec!["env", &root, "bash", "-c", "echo done"]),
            ("confined", vec!["env", &root, prefix.to_str().unwrap(), "echo done"]),
        ];
        self.compare("plugin hook", "small", 60, commands);
    }

    /// The one process that the mod starts for a Bash call, while a plugin's skill is active.
    fn bash_call(&self) {
        if !self.wants("Bash call") {
            return;
        }
        let send = |session: &str, event: &str| {
            let request = format!(
                r#"{{"protocol":1,"session":"{session}","hasPerson":true,"prefix":"available",{event}}}"#
            );
            format!(
                r#"printf '%s\n' '{request}' '"run"' | {SKILLCAGE} hook | grep -q -e render -e stdout"#
            )
        };
        let lines = [10, 5000].map(|files| {
            let plugin = format!("kit{files}");
            self.write(&format!("{plugin}/.claude-plugin/plugin.json"), r#"{"name": "kit"}"#);
            self.write(&format!("{plugin}/skills/s/SKILL.md"), "Work.");
            (0..files).for_each(|file| self.write(&format!("{plugin}/{}/{file}.md", file / 20), "text"));
            self.time("small", &[SKILLCAGE, "approve", &format!("../{plugin}"), "--yes"]).unwrap();
            let load = format!(r#""event":"skill","path":"../{plugin}/skills/s","arguments":"""#);
            self.time("small", &["sh", "-c", &send(&plugin, &load)]).unwrap();
            let call = r#""event":"tool","tool":"Bash","input":{"command":"mkdir -p ."},"stage":"check","mayEdit":true"#;
            send(&plugin, call)
        });
        std::thread::sleep(Duration::from_secs(3));
        let commands = vec![
            ("bare", vec!["sh", "-c", "printf x | bash -c 'mkdir -p .; echo x' | grep -q x"]),
            ("a plugin of 10 files", vec!["sh", "-c", &lines[0]]),
            ("a plugin of 5,000 files", vec!["sh", "-c", &lines[1]]),
        ];
        self.compare("Bash call", "small", 30, commands);
    }

    fn python_validator(&self) {
        if !self.wants("Python validator") {
            return;
        }
        self.time("", &[SKILLCAGE, "wasm", "new", "validator", "own"]).unwrap();
        self.time("own", &[SKILLCAGE, "wasm", "build", "--validator", "validator.py"]).unwrap();
        let digest = skillcage_engine::base::sha256_hex(
            &fs::read(self.root.join("own/validator.wasm")).unwrap(),
        );
        self.write(
            "own/p.yaml",
            &format!("version: 1\nvalidators: [{{path: validator.wasm, sha256: {digest}}}]"),
        );
        let commands = vec![
            ("without", vec![SKILLCAGE, "render", "status"]),
            ("with", vec![SKILLCAGE, "render", "status", "--policy", "../own/p.yaml"]),
        ];
        self.compare("Python validator", "small", 30, commands);
    }

    /// The records of one real call are repeated for 500 machines and 200 skills.
    fn summing_up(&self) {
        if !self.wants("a million records") {
            return;
        }
        self.write("home/data.txt", "");
        self.time("small", &[SKILLCAGE, "exec", "status", "-c", "cat ~/data.txt; true"]).unwrap();
        let log =
            fs::read_to_string(self.root.join("home/.local/state/skillcage/audit.jsonl")).unwrap();
        let last: Vec<_> = log.lines().rev().take(3).collect();
        for machine in 0..500 {
            let record = |number: usize| {
                let line =
                    last[number % 3].replace(r#""status""#, &format!(r#""s{}""#, number / 10));
                line.replace(r#""machine":""#, &format!(r#""machine":"m{machine}"#)) + "\n"
            };
            self.write(
                &format!("logs/{machine}.jsonl"),
                &(0..2000).map(record).collect::<String>(),
            );
        }
        let commands =
            ["summary", "suggest"].map(|name| (name, vec![SKILLCAGE, "audit", name, "logs"]));
        self.compare("a million records", "", 3, commands.into());
    }

    /// Each step can be made only once, so these are single runs.
    fn applying(&self) {
        if !self.wants("applying") {
            return;
        }
        for files in [2_000, 20_000] {
            println!("applying, {files} new files");
            let dir = format!("change{files}");
            self.repository(&dir, 20);
            let line = format!(
                "mkdir -p new/{{1..{}}}; for d in new/*; do for f in {{1..20}}; do echo $f >$d/$f.py; done; done",
                files / 20
            );
            let held = ["sh", "-c", r#""$0" exec status -c "$1"; [ $? = 123 ]"#, SKILLCAGE, &line];
            let steps: [(_, &[_]); 3] = [
                ("make and hold", &held),
                ("apply", &[SKILLCAGE, "apply", "--yes"]),
                ("undo", &[SKILLCAGE, "undo", "--yes"]),
            ];
            for (name, argv) in steps {
                let started = Instant::now();
                let peak = self.peak_megabytes(&dir, argv).unwrap();
                println!("  {name:26} {:9} ms {peak:16.1} MB", started.elapsed().as_millis());
            }
        }
    }

    fn other_commands(&self) {
        (0..300).for_each(|number| {
            self.write(
                &format!("many/.claude/skills/s{number}/SKILL.md"),
                &typical_skill(&format!("s{number}")),
            )
        });
        let mcp = format!(
            r#"printf '%s\n' '{{"jsonrpc":"2.0","id":1,"method":"initialize","params":{{"protocolVersion":"2025-11-25","capabilities":{{}},"clientInfo":{{"name":"b","version":"1"}}}}}}' | {SKILLCAGE} mcp"#
        );
        let hook = format!(
            r#"echo '{{"session":"s","protocol":1,"hasPerson":false,"prefix":"available","event":"tool","tool":"Bash","input":{{"command":"ls"}},"plugins":[],"stage":"check"}}' | {SKILLCAGE} hook"#
        );
        let mut commands: Vec<_> = [
            "check s1",
            "explain s1",
            "review s1",
            "list",
            "review .",
            "review",
            "doctor",
            "audit",
            "changes",
        ]
        .map(|words| (words, [SKILLCAGE].into_iter().chain(words.split(' ')).collect::<Vec<_>>()))
        .into();
        commands[0].1[2] = ".claude/skills/s1";
        commands.extend([
            ("MCP start", vec!["sh", "-c", &mcp]),
            ("Claude Code's hook", vec!["sh", "-c", &hook]),
        ]);
        self.compare("other commands, 300 skills", "many", 9, commands);
    }

    /// On `$SKILL_CORPUS`, a file of real skills, and on generated ones of growing number and size.
    fn checking(&self) {
        if !self.wants("check") {
            return;
        }
        let check = |dir| vec![SKILLCAGE, "check", "--fail-on", "never", dir];
        for (dir, skills, repeats) in [("k1", 1000, 1), ("k10", 10_000, 1), ("long", 1000, 10)] {
            for number in 0..skills {
                let text = typical_skill(&format!("s{number}"));
                let body = text.splitn(3, "---\n").last().unwrap().repeat(repeats - 1);
                self.write(&format!("{dir}/skills/s{number}/SKILL.md"), &(text + &body));
            }
        }
        self.compare(
            "check, generated",
            "",
            3,
            vec![
                ("1,000 skills", check("k1")),
                ("10,000 skills", check("k10")),
                ("1,000, 10x as long", check("long")),
            ],
        );
        if let Some(corpus) = std::env::var_os("SKILL_CORPUS").filter(|path| !path.is_empty()) {
            for line in fs::read_to_string(corpus).unwrap().lines() {
                let skill: serde_json::Value = serde_json::from_str(line).unwrap();
                let [repo, path, text] =
                    ["repo", "path", "text"].map(|key| skill[key].as_str().unwrap());
                assert!(!format!("{repo}/{path}").split('/').any(|part| part == ".."));
                self.write(&format!("real/{repo}/{path}"), text);
            }
            // agnix has no way to exit 0 on findings.
            self.compare(
                "check, real skills",
                "real",
                7,
                vec![
                    ("skillcage", check(".")),
                    ("agnix", vec!["sh", "-c", "agnix . || [ $? = 1 ]"]),
                ],
            );
        }
    }

    fn growth(&self) {
        for (file, rules) in [("p1.yaml", 500), ("p10.yaml", 5000)] {
            let rules: String =
                (0..rules).map(|rule| format!("\n    - tool{rule} push *")).collect();
            self.write(file, &format!("version: 1\ndeny:\n  commands:{rules}"));
        }
        let under = |policy| vec![SKILLCAGE, "render", "status", "--policy", policy];
        let policies =
            vec![("500 rules", under("../p1.yaml")), ("5,000 rules", under("../p10.yaml"))];
        self.compare("policy size", "small", 15, policies);

        let lines = [10, 100].map(|megabytes| format!("yes some text | head -c {megabytes}000000"));
        let print = |line| vec![SKILLCAGE, "exec", "status", "-c", line];
        let outputs = vec![("10 MB", print(&lines[0])), ("100 MB", print(&lines[1]))];
        self.compare("output size", "small", 5, outputs);
    }

    /// A route makes the proxy read the traffic as HTTP.
    fn download(&self) {
        if !self.wants("download") {
            return;
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = format!("localhost:{}", listener.local_addr().unwrap().port());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let mut request = String::new();
                BufReader::new(&stream).read_line(&mut request).unwrap();
                let size =
                    request.split([' ', '/']).nth(2).unwrap().parse::<u64>().unwrap() * 1_000_000;
                write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {size}\r\n\r\n").unwrap();
                (0..size / 50_000).for_each(|_| stream.write_all(&[b'x'; 50_000]).unwrap());
            }
        });
        self.write("net.yaml", &format!("version: 1\nallow: {{grants: [g]}}\ngrants: {{g: {{routes: [{{host: '{host}'}}]}}}}"));
        let lines =
            [1, 100, 1000].map(|megabytes| format!("curl -fs -o /dev/null {host}/{megabytes}"));
        let proxied =
            |line| vec![SKILLCAGE, "exec", "status", "--policy", "../net.yaml", "-c", line];
        self.compare(
            "download",
            "small",
            5,
            vec![
                ("100 MB, bare", vec!["bash", "-c", &lines[1]]),
                ("1 MB", proxied(&lines[0])),
                ("100 MB", proxied(&lines[1])),
                ("1,000 MB", proxied(&lines[2])),
            ],
        );
    }

    /// The largest resident size among its processes, by GNU time.
    fn peak_megabytes(&self, dir: &str, argv: &[&str]) -> Option<f64> {
        let report = self.root.join("peak");
        self.time(dir, &[&["/usr/bin/time", "-f", "%M", "-o", report.to_str()?], argv].concat())?;
        Some(fs::read_to_string(report).ok()?.trim().parse::<f64>().ok()? / 1024.0)
    }

    fn validators(&self, launcher: skillcage_engine::Launcher) {
        if !self.wants("validator call") {
            return;
        }
        println!("validator call, on a skill of 6 KB");
        self.write("home/.claude/skills/typical/SKILL.md", &typical_skill("typical"));
        for (name, _) in skillcage_engine::BUILT_IN_VALIDATORS {
            self.write("policy.yaml", &format!("version: 1\nvalidators: [{{builtin: {name}}}]"));
            let places =
                Places::new(&self.root.join("small"), &self.root.join("home"), Default::default())
                    .unwrap();
            let engine = Engine::new(
                launcher,
                places,
                &Overrides { policy: Some("../policy.yaml".into()), ..Overrides::default() },
            )
            .unwrap();
            let (skill, validators) =
                (engine.load("typical").unwrap(), engine.validators().unwrap());
            let time = |_| {
                let started = Instant::now();
                validators.check_skill(&skill).unwrap();
                started.elapsed()
            };
            println!("  {name:20} {:9.3} ms", median_ms((0..500).map(time).collect()));
        }
    }
}

fn typical_skill(name: &str) -> String {
    let paragraph = "Read the changes, group them by topic, and keep each summary to one short sentence — no more.\n";
    format!(
        "---\nname: {name}\ndescription: Sums up changes.\nallowed-tools: Bash(git log *)\n---\n!`git log -5 | head`\n{}",
        paragraph.repeat(62)
    )
}

fn median_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}
