//! Builds a WASM helper or validator from a Python script.
//!
//! Reads the script and the modules beside it that it imports, writes to the work folder, and has componentize-py run there.

use std::io;
use std::path::Path;

use serde_json::Value;
use skillcage_base::SourceFile;
use skillcage_skill::Bundle;

use crate::Purpose;
use crate::clock::Clock;
use crate::tools::{BuildTool, HELPER_WIT, OUTPUT, ToolRunner, VALIDATOR_WIT, write_files};

const COMPONENTIZER: BuildTool =
    BuildTool { name: "componentize-py", install: "pipx install componentize-py" };
const RUNNER: &str = include_str!("../templates/python/skillcage_runner.py");
const FAULT_MARK: &str = "skillcage-fault:";

/// The script, then each module or package beside it that an import line of a file already taken names.
fn sources(script: &SourceFile) -> io::Result<Vec<(String, String)>> {
    let dir = script.path().with_file_name("");
    let mut taken = vec![(
        script.path().file_name().unwrap_or_default().display().to_string(),
        script.text().to_owned(),
    )];
    let mut rest: Vec<_> = dir
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path != script.path())
        .collect();
    rest.sort();
    let is_named = |path: &Path, text: &str| {
        let mut words = text
            .lines()
            .filter(|line| line.contains("import "))
            .flat_map(|line| line.split([' ', ',', '.', '\t']));
        words.any(|word| path.file_stem().is_some_and(|stem| stem == word))
    };
    while let Some(index) =
        rest.iter().position(|path| taken.iter().any(|(_, text)| is_named(path, text)))
    {
        let bundle = Bundle::open(&rest.remove(index), |_| false).map_err(io::Error::other)?;
        for path in bundle
            .entries
            .iter()
            .map(|(path, _)| bundle.root.join(path))
            .filter(|path| path.extension().is_some_and(|ending| ending == "py"))
        {
            let text = SourceFile::read(&path).map_err(io::Error::other)?.text().to_owned();
            taken.push((path.strip_prefix(&dir).unwrap_or(&path).display().to_string(), text));
        }
    }
    Ok(taken)
}

pub(crate) fn build(
    script: &SourceFile,
    purpose: Purpose,
    clock: Option<Clock>,
    work: &Path,
    runner: ToolRunner<'_>,
) -> io::Result<Clock> {
    let sources = sources(script)?;
    let clock = Clock::for_code(clock, sources.iter().map(|(_, text)| text.as_str()));
    let arguments = match purpose {
        Purpose::Helper => {
            let entries: Vec<_> = sources
                .iter()
                .map(|(name, text)| {
                    format!("{}: {}", Value::from(name.as_str()), Value::from(text.as_str()))
                })
                .collect();
            let module = format!(
                "HAS_REAL_CLOCK = {}\nTEXT = {}\n",
                u8::from(clock == Clock::Real),
                Value::from(format!("{{{}}}", entries.join(", ")))
            );
            write_files(
                work,
                &[
                    HELPER_WIT,
                    &[("skillcage_runner.py", RUNNER), ("skillcage_sources.py", &module)],
                ]
                .concat(),
            )?;
            ["--world", "python", "componentize", "skillcage_runner"].to_vec()
        }
        Purpose::Validator => {
            write_files(
                work,
                &sources
                    .iter()
                    .map(|(name, text)| (name.as_str(), text.as_str()))
                    .collect::<Vec<_>>(),
            )?;
            write_files(
                work,
                &[("wit/validator.wit", VALIDATOR_WIT), ("skillcage_validator.py", script.text())],
            )?;
            ["--world", "validator", "componentize", "--stub-wasi", "skillcage_validator"].to_vec()
        }
    };
    let arguments = [&["--wit-path", "wit"], &arguments[..], &["--output", OUTPUT]].concat();
    let Some(printed) = COMPONENTIZER.failure_of(runner, work, &arguments)? else {
        return Ok(clock);
    };
    let faults = printed.lines().filter_map(|line| line.split_once(FAULT_MARK));
    let fault = faults.map(|(_, fault)| fault).rfind(|fault| !fault.starts_with('{'));
    Err(io::Error::other(
        fault.map_or_else(|| format!("componentize-py failed:\n{printed}"), str::to_owned),
    ))
}
