//! `skillcage wasm run`.

use std::path::PathBuf;

use skillcage_engine::skill::{Candidate, InputError, Origin, SourceFile};
use skillcage_engine::{Launcher, ScriptCall, Skill};

use crate::args::WasmRun;
use crate::status::Failure;

/// The module runs as the one bundled script of a skill that is nothing else.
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
    let skill = Skill::parse(
        SourceFile::new(&file, ""),
        &Candidate { name: module.clone(), origin: Origin::Path, file },
        None,
    )?;
    if engine
        .plan_exec(&skill, &call)?
        .approvals()?
        .iter()
        .any(|approval| approval.helpers().is_empty())
    {
        return Err(InputError::in_file(module, "is not WebAssembly").into());
    }
    super::exec::stream(&engine, &skill, &call)
}
