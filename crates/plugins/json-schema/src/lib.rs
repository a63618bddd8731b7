//! A WASI command: `validate.wasm SCHEMA [FILE…]` checks JSON files, or stdin, against a schema.
//! It exits 1 if a file is not valid, and 2 if a file or the schema cannot be used.

mod system;

use boon::{Compiler, Schemas, ValidationError};
use serde_json::Value;

const SCHEMA_NAME: &str = "urn:schema";

#[unsafe(no_mangle)]
extern "C" fn _start() {
    let status = run(&system::arguments()).unwrap_or_else(|message| {
        system::print(system::STDERR, &format!("{message}\n"));
        2
    });
    system::exit(status);
}

fn run(arguments: &[String]) -> Result<u32, String> {
    let [_, schema_path, files @ ..] = arguments else {
        return Err("usage: validate.wasm SCHEMA [FILE…]".into());
    };
    let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
    let unusable = |error: boon::CompileError| format!("{schema_path}: {error:#}");
    compiler.add_resource(SCHEMA_NAME, read(schema_path)?).map_err(unusable)?;
    let schema = compiler.compile(SCHEMA_NAME, &mut schemas).map_err(unusable)?;
    let mut status = 0;
    let stdin = [String::from("-")];
    for path in if files.is_empty() { &stdin[..] } else { files } {
        let mut faults =
            schemas.validate(&read(path)?, schema).err().as_ref().map(faults).unwrap_or_default();
        faults.sort();
        status |= u32::from(!faults.is_empty());
        let lines = if faults.is_empty() { vec!["valid".into()] } else { faults };
        lines.iter().for_each(|line| system::print(system::STDOUT, &format!("{path}: {line}\n")));
    }
    Ok(status)
}

fn faults(error: &ValidationError) -> Vec<String> {
    match error.causes.as_slice() {
        [] => vec![format!("#{}: {}", error.instance_location, error.kind)],
        causes => causes.iter().flat_map(faults).collect(),
    }
}

fn read(path: &str) -> Result<Value, String> {
    let bytes = system::read(path).map_err(|errno| format!("{path}: {}", errno.message()))?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .map_err(|error| format!("{path}: {error}"))
}
