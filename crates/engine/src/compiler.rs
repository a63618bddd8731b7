//! Compiles a skill's module in a process of its own, since a compiler in this one could be neither
//! stopped nor kept within a limit on memory.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::Resource;
use skillcage_grants::Limits;
use skillcage_sandbox::lower_limit;
use skillcage_wasm::{Runtime, WasmError};

const COMPILER_NAME: &str = "skillcage-compiler";

pub(crate) fn compile_apart(
    module: &[u8],
    cache_dir: Option<PathBuf>,
    limits: Limits,
) -> io::Result<Result<(), WasmError>> {
    // The link still leads to this program after an upgrade has replaced its file.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut compiler = Command::new(program)
        .arg0(COMPILER_NAME)
        .arg(serde_json::to_string(&(cache_dir, limits))?)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    // A compiler that dies early gives no answer, which says more than a broken pipe.
    let _ = compiler.stdin.take().map(|mut stdin| stdin.write_all(module));
    let answer = compiler.wait_with_output()?.stdout;
    Ok(serde_json::from_slice(&answer).unwrap_or_else(|_| {
        Err(WasmError::Unavailable(format!(
            "its compiler crashed, or passed the limit of {} MiB of memory; raise limits.memory-mib in your policy",
            limits.memory_bytes >> 20
        )))
    }))
}

/// Does not return if this process was started as the compiler.
pub(crate) fn run_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == COMPILER_NAME) {
        answer(
            &compile_stdin().unwrap_or_else(|error| Err(WasmError::Unavailable(error.to_string()))),
        );
    }
}

fn compile_stdin() -> io::Result<Result<(), WasmError>> {
    let (cache_dir, limits): (_, Limits) =
        serde_json::from_str(&std::env::args().nth(1).unwrap_or_default())?;
    std::thread::spawn(move || {
        std::thread::sleep(limits.time);
        answer(&Err(WasmError::Unavailable(format!(
            "compiling it passed the time limit of {} s; raise it with --timeout",
            limits.time.as_secs_f64()
        ))));
    });
    lower_limit(Resource::Core, 0)?;
    lower_limit(Resource::Data, limits.memory_bytes)?;
    let mut module = Vec::new();
    io::stdin().read_to_end(&mut module)?;
    Ok(Runtime::new(cache_dir).and_then(|runtime| runtime.helper(&module).map(drop)))
}

/// The lock is never given back, so only one thread answers.
fn answer(result: &Result<(), WasmError>) -> ! {
    let mut stdout = io::stdout().lock();
    let _ = serde_json::to_writer(&mut stdout, result).map(|()| stdout.flush());
    std::process::exit(0)
}
