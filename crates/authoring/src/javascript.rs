//! JavaScript: esbuild joins the script, its imports and the stand-ins for Node, and componentize-qjs does the rest.

use std::io;
use std::path::Path;

use serde_json::Value;

use crate::clock::Clock;
use crate::tools::{BuildTool, HELPER_WIT, OUTPUT, ToolRunner, write_files};

const INSTALL: &str = "npm install --global esbuild componentize-qjs";
const BUNDLER: BuildTool = BuildTool { name: "esbuild", install: INSTALL };
const COMPONENTIZER: BuildTool = BuildTool { name: "componentize-qjs", install: INSTALL };
const RUNTIME: &[(&str, &str)] = &[
    ("buffer.ts", include_str!("../templates/javascript/buffer.ts")),
    ("fs.ts", include_str!("../templates/javascript/fs.ts")),
    ("main.ts", include_str!("../templates/javascript/main.ts")),
    ("path.ts", include_str!("../templates/javascript/path.ts")),
    ("promise.ts", include_str!("../templates/javascript/promise.ts")),
    ("process.ts", include_str!("../templates/javascript/process.ts")),
];
/// Each of Node's modules that a helper has, with the file and the export that stand in for it.
const MODULES: &[(&str, &str)] = &[
    ("buffer", "require('./buffer.ts')"),
    ("fs", "require('./fs.ts').fs"),
    ("fs/promises", "require('./fs.ts').promises"),
    ("os", "require('./path.ts').os"),
    ("path", "require('./path.ts').path"),
    ("process", "require('./process.ts').process"),
    ("readline", "require('./process.ts').readline"),
    ("url", "require('./path.ts').url"),
];
const BUNDLER_FLAGS: &[&str] = &[
    "main.ts",
    "--bundle",
    "--format=esm",
    "--platform=neutral",
    "--main-fields=module,main",
    "--target=es2023",
    "--log-level=error",
    "--outfile=bundle.js",
    "--external:wasi:*",
    "--external:skillcage:*",
    "--define:require.main=module",
    "--define:import.meta=scriptMeta",
];

pub(crate) fn build(
    script: &Path,
    clock: Option<Clock>,
    work: &Path,
    runner: ToolRunner<'_>,
) -> io::Result<Clock> {
    write_files(work, &[HELPER_WIT, RUNTIME].concat())?;
    let name = Value::from(script.file_name().unwrap_or_default().to_string_lossy());
    let mut flags = vec![
        format!("--alias:skillcage-script={}", script.display()),
        format!("--define:SCRIPT_NAME={name}"),
    ];
    for (module, value) in MODULES {
        let file = format!("node-{}.cjs", module.replace('/', "-"));
        write_files(work, &[(&file, &format!("module.exports = {value};"))])?;
        flags.extend(["", "node:"].map(|prefix| format!("--alias:{prefix}{module}=./{file}")));
    }
    let arguments: Vec<_> =
        BUNDLER_FLAGS.iter().copied().chain(flags.iter().map(String::as_str)).collect();
    if let Some(printed) = BUNDLER.failure_of(runner, work, &arguments)? {
        let known: Vec<_> = MODULES.iter().map(|(module, _)| *module).collect();
        let missing =
            printed.split_once("Could not resolve ").and_then(|(_, rest)| rest.lines().next());
        return Err(io::Error::other(match missing {
            Some(module) => format!(
                "the import of {module} cannot work: a helper has installed packages, and of Node only {}",
                known.join(", ")
            ),
            None => format!("esbuild failed:\n{printed}"),
        }));
    }
    let clock = Clock::for_code(clock, [std::fs::read_to_string(work.join("bundle.js"))?.as_str()]);
    // Only now is a top-level `await` inside a function, where it can be lowered.
    let lowering = [
        "bundle.js",
        if clock == Clock::Real {
            "--define:HAS_REAL_CLOCK=true"
        } else {
            "--define:HAS_REAL_CLOCK=false"
        },
        "--outfile=lowered.js",
        "--log-level=error",
        "--supported:async-await=false",
        "--supported:async-generator=false",
        "--supported:for-await=false",
    ];
    if let Some(printed) = BUNDLER.failure_of(runner, work, &lowering)? {
        return Err(io::Error::other(format!("esbuild failed:\n{printed}")));
    }
    let arguments = [
        "--sync",
        "--wit",
        "wit",
        "--world",
        "javascript",
        "--js",
        "lowered.js",
        "--output",
        OUTPUT,
    ];
    match COMPONENTIZER.failure_of(runner, work, &arguments)? {
        Some(printed) => Err(io::Error::other(format!("componentize-qjs failed:\n{printed}"))),
        None => Ok(clock),
    }
}
