//! WASM helpers in a line that bash runs: the engine compiles each one, and bash starts this same
//! executable, inside the sandbox, to run it.

use std::path::Path;

use skillcage_policy::HELPER_FLAG;
use skillcage_wasm::{HelperCall, HelperDisk, HelperStdio, Runtime, WasmError, WasmLimits};

use skillcage_base::printable;
use skillcage_grants::Limits;

/// This status and the next are those of a process that SIGABRT or SIGKILL has ended.
const STATUS_TRAPPED: u8 = 134;
const STATUS_LIMITED: u8 = 137;
const STATUS_NOT_RUNNABLE: u8 = 126;

pub(crate) fn wasm_limits(limits: Limits) -> WasmLimits {
    WasmLimits { memory_bytes: limits.wasm_memory_bytes, fuel: limits.wasm_fuel }
}

/// The exit status and the line for stderr of a helper that did not run to its end.
pub(crate) fn failure(name: &str, error: &WasmError) -> (u8, String) {
    let (status, advice) = match error {
        WasmError::Fuel(_) => (STATUS_LIMITED, "; raise limits.wasm-fuel-millions in your policy"),
        WasmError::Memory(_) => (STATUS_LIMITED, "; raise limits.wasm-memory-mib in your policy"),
        WasmError::Trap(_) | WasmError::Time => (STATUS_TRAPPED, ""),
        WasmError::Unavailable(_) | WasmError::Invalid(_) => (STATUS_NOT_RUNNABLE, ""),
    };
    (status, printable(&format!("skillcage: {name} {error}{advice}"), &[]))
}

pub(crate) fn name_of(module: &Path) -> String {
    module.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Does not return if this process was started to run a helper.
pub(crate) fn run_if_asked() {
    if std::env::args_os().nth(1).is_none_or(|flag| flag != HELPER_FLAG) {
        return;
    }
    let words: Vec<_> =
        std::env::args_os().skip(2).map(|word| word.to_string_lossy().into_owned()).collect();
    let [settings, module, arguments @ ..] = words.as_slice() else {
        std::process::exit(STATUS_NOT_RUNNABLE.into())
    };
    let name = name_of(Path::new(module));
    let unavailable = |error: std::io::Error| WasmError::Unavailable(error.to_string());
    let run = || {
        // With the user's full rights, `Disk::Confined` would guard nothing.
        if !skillcage_sandbox::is_confined() {
            return Err(WasmError::Unavailable(
                "this works only inside the sandbox; use `skillcage wasm run`".into(),
            ));
        }
        let (cache_dir, limits) =
            serde_json::from_str(settings).map_err(|error| unavailable(error.into()))?;
        let helper = Runtime::new(cache_dir)?.helper(Path::new(module))?;
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        let call = HelperCall {
            arguments: arguments.to_vec(),
            env: std::env::vars_os().filter_map(text).collect(),
            cwd: std::env::current_dir().map_err(unavailable)?,
            disk: HelperDisk::Confined,
            stdio: HelperStdio::Inherited,
            limits: wasm_limits(limits),
        };
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .map_err(unavailable)?
            .block_on(helper.run(call))
    };
    let status = run().unwrap_or_else(|error| {
        let (status, line) = failure(&name, &error);
        eprintln!("{line}");
        status
    });
    std::process::exit(status.into())
}
