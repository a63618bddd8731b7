//! Where the kernel has no sandbox: runs a line of WASM helpers in this process, with no shell.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::OFlags;
use skillcage_base::{Last, resolve};
use skillcage_files::{Operation, OwnHome, RealFiles};
use skillcage_grants::{Ending, FileRules, Limit, Limits};
use skillcage_policy::{Permit, PermittedLine, PortableCommand, PortableProgram};
use skillcage_sandbox::{Job, JobReport, SandboxError, Setup, Stdio};
use skillcage_shell::Condition;
use skillcage_skill::InputError;
use skillcage_wasm::{GuardedDisk, Helper, HelperCall, HelperDisk, HelperStdio};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::task::JoinSet;

use crate::error::Error;
use crate::helpers;
use crate::wasm::Wasm;

const SAMPLING_INTERVAL: Duration = Duration::from_millis(20);

/// The file rules and compiled helpers that a plan's lines share.
pub(crate) struct PortableSession {
    rules: FileRules,
    home: PathBuf,
    temp: PathBuf,
    helpers: HashMap<PathBuf, Helper>,
    limits: Limits,
}

impl PortableSession {
    pub(crate) fn open(wasm: &Wasm, permit: &Permit, setup: &Setup) -> Result<Self, Error> {
        let spec = permit.sandbox();
        let compile = |module: &PathBuf| {
            wasm.precompile(module, spec.limits)?;
            let helper = wasm.runtime().and_then(|runtime| runtime.helper(module));
            Ok((module.clone(), helper.map_err(|error| InputError::in_file(module, error))?))
        };
        let helpers = permit
            .lines()
            .iter()
            .flat_map(PermittedLine::helpers)
            .map(compile)
            .collect::<Result<_, Error>>()?;
        OwnHome::furnish_with_links(&setup.home, spec, None, &setup.dir)
            .map_err(SandboxError::at("fill its home"))?;
        Ok(Self {
            rules: spec.files.clone(),
            home: setup.home.clone(),
            temp: setup.temp.clone(),
            helpers,
            limits: spec.limits,
        })
    }

    /// `job` gives the environment and directory. The line must be portable.
    pub(crate) async fn run(
        &self,
        permitted: &PermittedLine,
        job: &Job,
        stdio: Stdio,
        cancelled: impl Future<Output = ()>,
        files: Arc<dyn RealFiles>,
    ) -> Result<JobReport, SandboxError> {
        let (rules, home) = (self.rules.clone(), self.home.clone());
        let real_path = move |path: &Path| {
            let in_real_home = path
                .strip_prefix(&home)
                .ok()
                .filter(|rest| rest.iter().next().is_some())
                .map(|rest| rules.home.join(rest));
            in_real_home
                .filter(|real| !rules.is_skills_own_in_home(real))
                .unwrap_or(path.to_owned())
        };
        let guarded = Arc::new(GuardedDisk::new(Arc::clone(&files), Box::new(real_path)));
        let mut env = job.env.clone();
        env.extend(
            [("HOME", &self.home), ("TMPDIR", &self.temp)]
                .map(|(name, dir)| (name.into(), dir.display().to_string())),
        );
        let line = PortableLine {
            session: self,
            disk: HelperDisk::Guarded(Arc::clone(&guarded)),
            env,
            cwd: &job.cwd,
        };
        let has_overrun = || {
            files
                .perform(&Operation::Measure)
                .is_ok_and(|measured| measured.written_bytes > self.limits.written_bytes)
        };
        let overrun = async {
            while !has_overrun() {
                tokio::time::sleep(SAMPLING_INTERVAL).await;
            }
        };
        let ending = tokio::select! {
            status = line.run(permitted, stdio) => Ending::Exited(status.map_err(SandboxError::at("connect the helpers"))?),
            () = tokio::time::sleep(self.limits.time) => Ending::Stopped(Limit::Time),
            () = overrun => Ending::Stopped(Limit::Written),
            () = cancelled => Ending::Stopped(Limit::Output),
        };
        let ending = if has_overrun() { Ending::Stopped(Limit::Written) } else { ending };
        let denied = std::mem::take(&mut guarded.denied().list);
        let programs =
            permitted.helpers().iter().map(|module| module.display().to_string()).collect();
        Ok(JobReport {
            changed_in_caches: Vec::new(),
            ending,
            denied,
            missed: Vec::new(),
            seen: Vec::new(),
            reads: Vec::new(),
            cwd: None,
            programs,
            killed: Vec::new(),
        })
    }
}

struct PortableLine<'a> {
    session: &'a PortableSession,
    disk: HelperDisk,
    env: BTreeMap<String, String>,
    cwd: &'a Path,
}

impl PortableLine<'_> {
    async fn run(
        &self,
        permitted: &PermittedLine,
        Stdio { stdin, stdout, stderr }: Stdio,
    ) -> io::Result<u8> {
        let mut status = 0;
        for (condition, commands) in permitted.portable().unwrap_or_default() {
            if matches!(
                (condition, status),
                (Condition::AfterSuccess, 1..) | (Condition::AfterFailure, 0)
            ) {
                continue;
            }
            let mut stages = JoinSet::new();
            let mut input = stdin.try_clone()?;
            for (index, command) in commands.iter().enumerate() {
                let (next_input, pipe) = io::pipe()?;
                let is_last = index + 1 == commands.len();
                let output = if is_last { stdout.try_clone()? } else { pipe.into() };
                let stage = self.start(
                    command,
                    [std::mem::replace(&mut input, next_input.into()), output, stderr.try_clone()?],
                )?;
                stages.spawn(async move { Some(stage.await).filter(|_| is_last) });
            }
            status = stages.join_all().await.into_iter().flatten().next().transpose()?.unwrap_or(0);
        }
        Ok(status)
    }

    fn start(
        &self,
        command: &PortableCommand,
        mut streams: [OwnedFd; 3],
    ) -> io::Result<impl Future<Output = io::Result<u8>> + use<>> {
        let redirected = command.redirections.iter().try_for_each(|(operator, target)| {
            self.redirect(operator, target, &mut streams)
                .map_err(|error| format!("skillcage: {target}: {error}\n"))
        });
        let [stdin, stdout, stderr] = streams;
        let (mut output, mut errors) = (writer(stdout.try_clone()?)?, writer(stderr.try_clone()?)?);
        let (program, arguments) = (command.program.clone(), command.arguments.clone());
        let helper = match &program {
            PortableProgram::Helper(module) => self
                .session
                .helpers
                .get(module)
                .cloned()
                .map(|helper| (helpers::name_of(module), helper)),
            _ => None,
        };
        let stdio = HelperStdio::Streams(reader(stdin)?, [writer(stdout)?, writer(stderr)?]);
        let call = HelperCall {
            arguments: Vec::new(),
            env: self.env.clone(),
            cwd: self.cwd.to_owned(),
            disk: self.disk.clone(),
            stdio,
            limits: helpers::wasm_limits(self.session.limits),
        };
        Ok(async move {
            let (status, sink, text) = match (redirected, helper, program) {
                (Err(message), _, _) => (1, &mut errors, message),
                (_, Some((name, helper)), _) => {
                    match helper.run(HelperCall { arguments, ..call }).await {
                        Ok(status) => return Ok(status),
                        Err(error) => {
                            let (status, line) = helpers::failure(&name, &error);
                            (status, &mut errors, line + "\n")
                        }
                    }
                }
                (_, None, PortableProgram::Status(status)) => return Ok(status),
                (_, None, _) => (0, &mut output, arguments.join(" ") + "\n"),
            };
            // A reader that has gone is its own affair, as in a shell.
            let _ = sink.write_all(text.as_bytes()).await.and(sink.flush().await);
            Ok(status)
        })
    }

    fn redirect(&self, operator: &str, target: &str, streams: &mut [OwnedFd; 3]) -> io::Result<()> {
        let creating = OFlags::WRONLY | OFlags::CREATE;
        let (index, flags) = match operator {
            "2>&" => return streams[1].try_clone().map(|copy| streams[2] = copy),
            "<" => (0, OFlags::RDONLY),
            _ => (
                1 + usize::from(operator.starts_with('2')),
                creating | if operator.ends_with(">>") { OFlags::APPEND } else { OFlags::TRUNC },
            ),
        };
        let path =
            resolve(self.cwd, Path::new(target), Last::Follow, &mut |link| link.read_link().ok())?;
        streams[index] = self.disk.open(&path, flags)?.into();
        Ok(())
    }
}

fn is_pipe(descriptor: &OwnedFd) -> io::Result<bool> {
    Ok(rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(descriptor)?.st_mode).is_fifo())
}

fn reader(descriptor: OwnedFd) -> io::Result<Box<dyn AsyncRead + Send + Sync + Unpin>> {
    Ok(if is_pipe(&descriptor)? {
        Box::new(Receiver::from_owned_fd(descriptor)?)
    } else {
        Box::new(tokio::fs::File::from_std(descriptor.into()))
    })
}

fn writer(descriptor: OwnedFd) -> io::Result<Box<dyn AsyncWrite + Send + Sync + Unpin>> {
    Ok(if is_pipe(&descriptor)? {
        Box::new(Sender::from_owned_fd(descriptor)?)
    } else {
        Box::new(tokio::fs::File::from_std(descriptor.into()))
    })
}
