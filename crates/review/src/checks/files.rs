//! Reads a bundle's other files, and finds links that leave it and programs that cannot be read.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use skillcage_engine::Severity;
use skillcage_engine::base::{InputError, Last, resolve};
use skillcage_engine::skill::{Bundle, BundleEntry, SourceFile};

use crate::finding::Finding;
use crate::rules;
use crate::text::{MAX_TEXT_BYTES, as_text, has_text_name};

/// ELF, Mach-O in its three forms, and Windows.
const PROGRAM_STARTS: &[&[u8]] = &[
    b"\x7fELF",
    b"\xcf\xfa\xed\xfe",
    b"\xce\xfa\xed\xfe",
    b"\xca\xfe\xba\xbe",
    b"MZ\x90\0",
    b"MZx\0",
];

pub(crate) fn check_link(link: &Path, boundary: &Path) -> Option<Finding> {
    let written = link.read_link().ok()?;
    let end = resolve(Path::new("/"), link, Last::Follow, &mut |hop| hop.read_link().ok());
    // An absolute link leads somewhere else on each machine.
    let stays = written.is_relative() && end.is_ok_and(|end| end.starts_with(boundary));
    let message = format!("this link leads to {}, outside the project", written.display());
    (!stays).then(|| Finding::about(rules::ESCAPING_SYMLINK, link, message))
}

/// The text files for which `is_wanted` holds, and the findings in the others.
pub(crate) fn read_bundle(
    bundle: &Bundle,
    is_wanted: impl Fn(&Path) -> bool,
    boundary: &Path,
) -> (Vec<Arc<SourceFile>>, Vec<Finding>) {
    let (mut texts, mut findings) = (Vec::new(), Vec::new());
    for (relative, entry) in &bundle.entries {
        let path = bundle.root.join(relative);
        let size = match entry {
            BundleEntry::File { size, .. } if is_wanted(&path) => *size,
            BundleEntry::File { .. } => continue,
            BundleEntry::Link(_) => {
                findings.extend(check_link(&path, boundary));
                continue;
            }
        };
        if path.extension().is_some_and(|ending| ending == "wasm") {
            findings.extend(crate::modules::check_source(bundle, relative));
        }
        let mut bytes = Vec::new();
        let most = if size > MAX_TEXT_BYTES { 4 } else { size };
        let read = bundle.reader(relative).and_then(|file| {
            file.take(most)
                .read_to_end(&mut bytes)
                .map_err(|error| InputError::in_file(&path, error))
        });
        if PROGRAM_STARTS.iter().any(|start| bytes.starts_with(start))
            || path.extension().is_some_and(|ending| ending == "pyc" || ending == "jar")
        {
            findings.push(Finding::about(
                rules::BUNDLED_BINARY,
                &path,
                "this is a compiled program",
            ));
        }
        match read {
            Err(error) => findings.push(Finding::unreadable(&error)),
            Ok(_) if size <= MAX_TEXT_BYTES => texts.extend(as_text(&path, &bytes).map(Arc::new)),
            Ok(_) if has_text_name(&path) => {
                let error = InputError::in_file(
                    &path,
                    "is larger than the limit of 4 MiB, so it was not checked",
                );
                findings.push(Finding::unreadable(&error).at(Severity::Warning));
            }
            Ok(_) => {}
        }
    }
    (texts, findings)
}
