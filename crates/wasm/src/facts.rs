//! What a module says about itself, read without compiling it.

use std::collections::BTreeSet;
use std::io::{self, Read};

use serde::Serialize;
use wasmparser::{KnownCustom, Parser, Payload};

/// The custom section in which `skillcage wasm build` names the script and its digest.
const SOURCE_SECTION: &str = "skillcage-source";
const MAX_BYTES: u64 = 64 << 20;
const MAX_NAMES: usize = 200;

/// All but `kind` and `imports` are the author's own word.
#[derive(Debug, Default, Serialize)]
pub struct ModuleFacts {
    /// `component`, `module`, or why it cannot be read.
    pub kind: String,
    /// A component's interfaces, or a module's functions.
    pub imports: BTreeSet<String>,
    /// Its languages and tools.
    pub producers: BTreeSet<String>,
    /// The script that it was built from.
    pub source: Option<String>,
}

/// Appends the section that [`ModuleFacts::source`] comes from.
pub fn with_source_note(mut module: Vec<u8>, note: &str) -> Vec<u8> {
    wasm_encoder::ComponentSection::append_to_component(
        &wasm_encoder::CustomSection { name: SOURCE_SECTION.into(), data: note.as_bytes().into() },
        &mut module,
    );
    module
}

/// Describes a module. This never fails: a fault is told in `kind`.
pub fn describe_module(file: io::Result<impl Read>) -> ModuleFacts {
    let (mut bytes, mut facts) = (Vec::new(), ModuleFacts::default());
    let read = file
        .and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes))
        .map_err(|error| error.to_string());
    facts.kind = match read.and_then(|_| {
        gather(&bytes, &mut facts)
            .map_err(|error| error.message().lines().next().unwrap_or_default().to_owned())
    }) {
        Ok(()) if Parser::is_component(&bytes) => "component".into(),
        Ok(()) => "module".into(),
        Err(cause) => format!("cannot be read: {cause}"),
    };
    facts
}

fn gather(bytes: &[u8], facts: &mut ModuleFacts) -> wasmparser::Result<()> {
    let mut depth = 0;
    for payload in Parser::new(0).parse_all(bytes) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ImportSection(imports) if depth == 1 => {
                for import in imports.into_imports().take(MAX_NAMES) {
                    facts
                        .imports
                        .insert(import.map(|import| format!("{}.{}", import.module, import.name))?);
                }
            }
            Payload::ComponentImportSection(imports) if depth == 1 => {
                for import in
                    imports.into_iter().take(MAX_NAMES.saturating_sub(facts.imports.len()))
                {
                    facts.imports.extend(import?.name.name.split('@').next().map(str::to_owned));
                }
            }
            Payload::CustomSection(section) if section.name() == SOURCE_SECTION => {
                facts.source =
                    Some(String::from_utf8_lossy(section.data()).chars().take(MAX_NAMES).collect());
            }
            Payload::CustomSection(section) => {
                if let KnownCustom::Producers(fields) = section.as_known() {
                    let values = fields
                        .into_iter()
                        .flatten()
                        .flat_map(|field| field.values.into_iter().flatten());
                    let named = values.map(|value| {
                        format!(
                            "{} {}",
                            value.name,
                            value.version.split(' ').next().unwrap_or_default()
                        )
                        .trim()
                        .to_owned()
                    });
                    facts
                        .producers
                        .extend(named.take(MAX_NAMES.saturating_sub(facts.producers.len())));
                }
            }
            _ => {}
        }
    }
    Ok(())
}
