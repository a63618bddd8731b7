//! A scratch home and git project, and ways to run skillcage in them.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Once;
use std::time::Duration;

use tempfile::TempDir;

/// In every planted file and variable that must stay out of reach.
pub const CANARY: &str = "canary-7f3a";
const ORDINARY_USER: &str = "65534";
const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// The conditions that each guarantee must hold under.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    /// As whoever runs the tests, which in CI is root.
    Plain,
    OrdinaryUser,
    Brokered,
    BrokeredOrdinaryUser,
    NoUserNamespaces,
    LandlockAbi(u32),
}

pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    pub cwd: PathBuf,
    pub env: Vec<(String, String)>,
    pub setting: Setting,
    /// A copy of the binary that any user can run, in the place of one for this world alone.
    pub shared_binary: Option<PathBuf>,
    _scratch: TempDir,
    _temp: TempDir,
}

#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn is_root() -> bool {
    fs::metadata("/proc/self").unwrap().uid() == 0
}

/// Runs `test` once in each setting.
pub fn in_each_setting(test: impl Fn(&mut World)) {
    in_settings(&[Setting::LandlockAbi(2), Setting::LandlockAbi(5)], &test);
    in_settings(&[Setting::NoUserNamespaces], &test);
    in_each_view(test);
}

/// Runs `test` in the private view and the brokered one, as root and as an ordinary user.
pub fn in_each_view(test: impl Fn(&mut World)) {
    in_settings(&[Setting::Plain, Setting::Brokered], &test);
    in_settings(&[Setting::OrdinaryUser, Setting::BrokeredOrdinaryUser], &test);
}

fn in_settings(settings: &[Setting], test: &impl Fn(&mut World)) {
    static TOLD: Once = Once::new();
    for &setting in settings {
        let needs_root =
            !matches!(setting, Setting::Plain | Setting::Brokered | Setting::LandlockAbi(_));
        if needs_root && !is_root() {
            // `eprintln` would be captured, and never shown for a test that passes.
            let notice = "\nnot root: no test runs as a second user, or without user namespaces\n";
            TOLD.call_once(|| std::io::stderr().write_all(notice.as_bytes()).unwrap());
            continue;
        }
        println!("setting: {setting:?}");
        test(&mut World::with(setting));
    }
}

/// Polls, with a bound that only a hang reaches.
#[track_caller]
pub fn eventually(condition: impl Fn() -> bool) {
    let holds = (0..3000).any(|_| {
        condition() || {
            std::thread::sleep(Duration::from_millis(10));
            false
        }
    });
    assert!(holds, "the condition never held");
}

/// The ids of the processes whose command line has `marker` in it.
pub fn processes_with(marker: &str) -> Vec<String> {
    let has_marker = |entry: &fs::DirEntry| {
        fs::read(entry.path().join("cmdline"))
            .is_ok_and(|line| String::from_utf8_lossy(&line).contains(marker))
    };
    let ids = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter(has_marker)
        .map(|entry| entry.file_name().into_string().unwrap());
    ids.filter(|id| id.parse::<u32>().is_ok()).collect()
}

/// As Windows saves "Unicode" text.
pub fn utf16(text: &str) -> Vec<u8> {
    [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect()
}

pub fn example(name: &str) -> String {
    format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

impl World {
    pub fn new() -> Self {
        Self::with(Setting::Plain)
    }

    /// Where a write that is not granted fails at once.
    pub fn brokered() -> Self {
        Self::with(Setting::Brokered)
    }

    /// Whether a write that is not granted succeeds in a copy, and is held.
    pub fn is_private(&self) -> bool {
        self.run(&["doctor"]).stdout.contains("private: ")
    }

    /// Has one commit, and a skill `any` with a bare `Bash` grant.
    pub fn with(setting: Setting) -> Self {
        // Not under /tmp, which has a write rule of its own.
        Self::in_dir("/var/tmp", setting)
    }

    pub fn in_dir(dir: &str, setting: Setting) -> Self {
        let scratch = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o755))
            .tempdir_in(dir)
            .unwrap();
        let root = scratch.path().canonicalize().unwrap();
        let (home, project) = (root.join("home"), root.join("project"));
        let mut env = vec![
            ("HOME".into(), home.display().to_string()),
            ("PATH".into(), PATH.into()),
            ("LANG".into(), "C.UTF-8".into()),
        ];
        if let Setting::LandlockAbi(abi) = setting {
            env.push(("SKILLCAGE_MAX_LANDLOCK_ABI".into(), abi.to_string()));
        }
        if matches!(setting, Setting::Brokered | Setting::BrokeredOrdinaryUser) {
            env.push(("SKILLCAGE_VIEW".into(), "brokered".into()));
        }
        // Each skill has a lasting folder there.
        let temp = tempfile::tempdir().unwrap();
        fs::set_permissions(&temp, Permissions::from_mode(0o777)).unwrap();
        env.push(("TMPDIR".into(), temp.path().display().to_string()));
        let world = Self {
            _temp: temp,
            root,
            home,
            cwd: project.clone(),
            project,
            env,
            setting,
            shared_binary: None,
            _scratch: scratch,
        };
        world.write(
            "~/.gitconfig",
            "[user]\nname = Test\nemail = test@example.test\n[init]\ndefaultBranch = main\n",
        );
        world.write("tracked.txt", "tracked\n");
        world.skill("any", "allowed-tools: Bash", "");
        world.sh("git init -q && git add . && git commit -qm first");
        world
    }

    /// `~/…` is in the home, and anything else is relative to the project.
    pub fn path(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| self.project.join(path), |rest| self.home.join(rest))
    }

    /// A file that starts with `#!` gets its run bit.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &content).unwrap();
        if content.as_ref().starts_with(b"#!") {
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        symlink(target, self.path(path)).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn skill(&self, name: &str, frontmatter: &str, body: &str) {
        self.write(
            &format!(".claude/skills/{name}/SKILL.md"),
            format!("---\n{frontmatter}\n---\n{body}"),
        );
    }

    pub fn policy(&self, yaml: &str) {
        self.write("~/.config/skillcage/policy.yaml", format!("version: 1\n{yaml}\n"));
    }

    /// From then on, each command sees `../etc` laid over `/etc`, in a mount namespace of its own.
    pub fn managed_policy(&self, yaml: &str) {
        self.write("../etc/skillcage/policy.yaml", format!("version: 1\n{yaml}\n"));
    }

    pub fn settings(&self, json: &str) {
        self.write("~/.claude/settings.json", json);
    }

    pub fn set_env(&mut self, name: &str, value: &str) {
        self.env.push((name.into(), value.into()));
    }

    pub fn add_to_path(&mut self, dir: &str) {
        self.set_env("PATH", &format!("{}:{PATH}", self.path(dir).display()));
    }

    /// A command in this world's environment and setting.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let wrapper: &[&str] = match self.setting {
            Setting::OrdinaryUser | Setting::BrokeredOrdinaryUser => {
                let owner = format!("{ORDINARY_USER}:{ORDINARY_USER}");
                let files = ["!", "-name", "skillcage", "-o", "-type", "d"];
                let chown = Command::new("find")
                    .arg(&self.root)
                    .args(["!", "-user", ORDINARY_USER, "("])
                    .args(files)
                    .args([")", "-exec", "chown", "-h", &owner, "{}", "+"])
                    .status();
                assert!(chown.unwrap().success());
                &["setpriv", "--reuid", ORDINARY_USER, "--regid", ORDINARY_USER, "--clear-groups"]
            }
            // The limit belongs to the new namespace, so the machine's own is left alone.
            Setting::NoUserNamespaces => &[
                "unshare",
                "-Ur",
                "sh",
                "-c",
                r#"echo 0 >/proc/sys/user/max_user_namespaces && ! unshare -U true 2>/dev/null && exec "$@""#,
                "sh",
            ],
            Setting::Plain | Setting::Brokered | Setting::LandlockAbi(_) => &["env"],
        };
        let etc = self.root.join("etc");
        let mount = format!(
            r#"mount -t overlay -o lowerdir={}:/etc none /etc && exec "$@""#,
            etc.display()
        );
        let with_etc = ["unshare", if is_root() { "-m" } else { "-Urm" }, "sh", "-c", &mount, "sh"];
        let wrapper = [if etc.exists() { &with_etc[..] } else { &[] }, wrapper].concat();
        let mut command = Command::new(wrapper[0]);
        command
            .args(&wrapper[1..])
            .arg(program.as_ref())
            .env_clear()
            .envs(self.env.iter().cloned())
            .current_dir(&self.cwd)
            .stdin(Stdio::null());
        command
    }

    pub fn binary(&self) -> PathBuf {
        let built = env!("CARGO_BIN_EXE_skillcage");
        let reachable = self.root.join("skillcage");
        if let Some(shared) = &self.shared_binary {
            return shared.clone();
        } else if !matches!(self.setting, Setting::OrdinaryUser | Setting::BrokeredOrdinaryUser) {
            return built.into();
        }
        // The build directory may be closed to that user.
        if !reachable.exists() && fs::hard_link(built, &reachable).is_err() {
            assert!(Command::new("cp").arg(built).arg(&reachable).status().unwrap().success());
        }
        reachable
    }

    pub fn skillcage(&self, args: &[&str]) -> Command {
        let mut command = self.command(self.binary());
        command.args(args);
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.skillcage(args))
    }

    /// Unconfined: for setting up, and as the control that shows a canary is there to be had.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        Ran::of(self.command("bash").args(["-c", script])).exits(0).stdout
    }

    /// A script call under a bare `Bash` grant.
    pub fn exec(&self, line: &str) -> Ran {
        self.exec_with(&[], line)
    }

    pub fn exec_with(&self, flags: &[&str], line: &str) -> Ran {
        self.run(&[&["exec", "any", "-c", line], flags].concat())
    }

    pub fn python(&self, flags: &[&str], program: &str) -> Ran {
        self.run(&[&["exec", "any"], flags, &["--", "python3", "-c", program]].concat())
    }

    /// An injection under a bare `Bash` grant.
    pub fn inject(&self, line: &str) -> Ran {
        self.write(
            "~/.claude/skills/injecting/SKILL.md",
            format!("---\nallowed-tools: Bash\n---\n```!\n{line}\n```"),
        );
        self.run(&["render", "injecting"])
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn fails(self) -> Self {
        assert!((1..124).contains(&self.status) || matches!(self.status, 126..), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!(self.stdout, stdout, "{self:#?}");
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn omits(self, text: &str) -> Self {
        assert!(
            !self.stdout.contains(text) && !self.stderr.contains(text),
            "{text:?} in {self:#?}"
        );
        self
    }

    /// Succeeds with this output, and with no note.
    #[track_caller]
    pub fn gives(self, stdout: &str) -> Self {
        self.exits(0).prints(stdout).omits("[skillcage:")
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
