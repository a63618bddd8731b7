//! Compiles a skill's module in a process that can only compute: the module goes in, and code comes out.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use rustix::process::Resource;
use skillcage_grants::Limits;
use skillcage_sandbox::{confine_to_computing, lower_limit};
use skillcage_wasm::{Runtime, WasmError};

const COMPILER_NAME: &str = "skillcage-compiler";
const MAX_CODE_BYTES: u64 = 1 << 30;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

/// `waiting` hears how long it has taken so far.
pub(crate) fn compile_apart(
    module: &[u8],
    limits: Limits,
    waiting: impl Fn(Duration),
) -> Result<Vec<u8>, WasmError> {
    let unavailable = |error: io::Error| WasmError::Unavailable(format!("its compiler: {error}"));
    let mut command = Command::new(own_executable().map_err(unavailable)?);
    command.arg0(COMPILER_NAME).arg(limits.memory_bytes.to_string()).env_clear();
    let mut compiler = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .map_err(unavailable)?;
    let (streams, (done, answers), start) =
        (compiler.stdin.take().zip(compiler.stdout.take()), channel(), Instant::now());
    let answer = std::thread::scope(|scope| {
        scope.spawn(move || {
            // A compiler that dies early gives no answer, which says more than a broken pipe.
            let mut answer = Vec::new();
            if let Some((mut stdin, stdout)) = streams {
                let _ = stdin.write_all(module);
                drop(stdin);
                let _ = stdout.take(MAX_CODE_BYTES).read_to_end(&mut answer);
            }
            done.send(answer)
        });
        loop {
            match answers
                .recv_timeout(PROGRESS_INTERVAL.min(limits.time.saturating_sub(start.elapsed())))
            {
                Err(RecvTimeoutError::Timeout) if start.elapsed() < limits.time => {
                    waiting(start.elapsed())
                }
                Err(_) => break compiler.kill().ok().and(None),
                Ok(answer) => break Some(answer),
            }
        }
    });
    match (answer, compiler.wait().map_err(unavailable)?.success()) {
        (Some(code), true) => Ok(code),
        (Some(answer), false) => Err(serde_json::from_slice(&answer).unwrap_or_else(|_| {
            WasmError::Unavailable(format!("its compiler crashed, or passed the limit of {} MiB of memory; raise limits.memory-mib in your policy", limits.memory_bytes >> 20))
        })),
        (None, _) => Err(WasmError::Unavailable(format!("compiling it passed the time limit of {} s; raise it with --timeout", limits.time.as_secs_f64()))),
    }
}

/// Does not return if this process was started as the compiler.
pub(crate) fn run_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == COMPILER_NAME) {
        let (status, answer) = compile_stdin().map_or_else(
            |error| (1, serde_json::to_vec(&error).unwrap_or_default()),
            |code| (0, code),
        );
        std::process::exit(
            io::stdout().write_all(&answer).and(io::stdout().flush()).map_or(1, |()| status),
        );
    }
}

fn compile_stdin() -> Result<Vec<u8>, WasmError> {
    let failed = |error: io::Error| WasmError::Unavailable(error.to_string());
    limit_this_process().map_err(failed)?;
    let runtime = Runtime::for_compiling();
    confine_to_computing().map_err(failed)?;
    let mut module = Vec::new();
    io::stdin().read_to_end(&mut module).map_err(failed)?;
    runtime?.machine_code(&module)
}

fn limit_this_process() -> io::Result<()> {
    lower_limit(Resource::Core, 0)?;
    lower_limit(
        Resource::Data,
        std::env::args().nth(1).unwrap_or_default().parse().map_err(io::Error::other)?,
    )?;
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    Ok(())
}

/// On Linux, it still leads to this program after an upgrade has replaced its file.
pub(crate) fn own_executable() -> io::Result<std::path::PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
