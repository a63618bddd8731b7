//! `skillcage wasm run`.

use std::path::PathBuf;

use skillcage_engine::skill::InputError;
use skillcage_engine::{Action, Launcher, Owner, ScriptCall, Subject};

use crate::args::WasmRun;
use crate::status::Failure;

/// The module runs as its own bundled script.
pub fn run(launcher: Launcher, args: &WasmRun) -> Result<u8, Failure> {
    let engine = args.policy.engine(launcher)?;
    let [module, arguments @ ..] = args.words.as_slice() else {
        return Err(InputError::in_file("wasm run", "no module is given").into());
    };
    let file: PathBuf = engine
        .places
        .cwd
        .join(module)
        .canonicalize()
        .map_err(|error| InputError::in_file(module, error))?;
    let call = ScriptCall::Words([&[file.display().to_string()], arguments].concat());
    let owner = Owner::Path(&file);
    let plan = engine.plan(Subject { owner, action: Action::ScriptCall(&call) })?;
    if plan.permitted().is_ok_and(|lines| lines.iter().any(|line| line.helpers().is_empty())) {
        return Err(InputError::in_file(module, "is not WebAssembly").into());
    }
    super::exec::stream(&engine, owner, &plan)
}
