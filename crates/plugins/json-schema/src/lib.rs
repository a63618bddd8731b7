//! A WASI command: `validate.wasm SCHEMA [FILE…]` checks JSON files, or stdin, against a schema.
//! It exits 1 if a file is not valid, and 2 if a file or the schema cannot be used.

mod schema;
mod system;

use serde_json::Value;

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
    let schema = read(schema_path)?;
    let mut status = 0;
    let stdin = [String::from("-")];
    for path in if files.is_empty() { &stdin[..] } else { files } {
        let faults = schema::validate(&schema, &read(path)?)
            .map_err(|message| format!("{schema_path}: {message}"))?;
        status |= u32::from(!faults.is_empty());
        let lines = if faults.is_empty() { vec!["valid".into()] } else { faults };
        lines.iter().for_each(|line| system::print(system::STDOUT, &format!("{path}: {line}\n")));
    }
    Ok(status)
}

fn read(path: &str) -> Result<Value, String> {
    let bytes = system::read(path).map_err(|errno| format!("{path}: {}", errno.message()))?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .map_err(|error| format!("{path}: {error}"))
}
