//! Turns a core module into a component, so that the host has only one interface to guard.

use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER,
};
use wasmparser::{Parser, Payload};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};

use crate::error::WasmError;
use crate::error::invalid;

/// The standard adapter turns every exit status but 0 into 1, so `proc_exit` gets its own.
pub(crate) const EXIT_INTERFACE: &str = "skillcage:helper/process";
const EXIT_WORLD: &str = "package skillcage:helper; interface process { exit: func(status: u32); } world exits { import process; }";
const EXIT_ADAPTER: &str = r#"(module
  (import "skillcage:helper/process" "exit" (func $exit (param i32)))
  (func (export "proc_exit") (param i32) (call $exit (local.get 0))))"#;
/// This name is as long as the standard adapter's, so that the import can be renamed in place.
const EXIT_ADAPTER_NAME: &str = "skillcage_exit_adapter";
const EXIT_IMPORT: &[u8] = b"wasi_snapshot_preview1\x09proc_exit";

/// `module` must be valid.
pub(crate) fn into_component(module: &[u8]) -> Result<Vec<u8>, WasmError> {
    let mut renamed = module.to_vec();
    let mut has_world = false;
    for payload in Parser::new(0).parse_all(module) {
        match payload.map_err(invalid)? {
            Payload::CustomSection(section) => {
                has_world |= section.name().starts_with("component-type")
            }
            Payload::ImportSection(section) => {
                let imports = &mut renamed[section.range()];
                if let Some(at) =
                    imports.windows(EXIT_IMPORT.len()).position(|window| window == EXIT_IMPORT)
                {
                    imports[at..at + EXIT_ADAPTER_NAME.len()]
                        .copy_from_slice(EXIT_ADAPTER_NAME.as_bytes());
                }
            }
            _ => {}
        }
    }
    // A module that was built against a WIT world brings all that is needed.
    if has_world {
        return ComponentEncoder::default()
            .module(module)
            .and_then(|mut encoder| encoder.encode())
            .map_err(invalid);
    }
    let encoder = ComponentEncoder::default().module(&renamed).map_err(invalid)?;
    let encoder = encoder
        .adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_COMMAND_ADAPTER)
        .map_err(invalid)?;
    encoder
        .adapter(EXIT_ADAPTER_NAME, &exit_adapter()?)
        .and_then(|mut encoder| encoder.encode())
        .map_err(invalid)
}

fn exit_adapter() -> Result<Vec<u8>, WasmError> {
    let mut resolve = wit_parser::Resolve::default();
    let world = resolve
        .push_str("exit.wit", EXIT_WORLD)
        .and_then(|package| resolve.select_world(&[package], None))
        .map_err(invalid)?;
    let mut adapter = wat::parse_str(EXIT_ADAPTER).map_err(invalid)?;
    embed_component_metadata(&mut adapter, &resolve, world, StringEncoding::UTF8)
        .map_err(invalid)?;
    Ok(adapter)
}
