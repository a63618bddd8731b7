//! Findings in a skill's other files: links, and what the validators see.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use skillcage_engine::sandbox::files::{Last, resolve};
use skillcage_engine::skill::{Bundle, BundleEntry, SourceFile};
use skillcage_engine::{Error, Validators};

use crate::finding::Finding;
use crate::rules;

const MAX_TEXT_BYTES: u64 = 4 << 20;

pub(crate) fn check_link(link: &Path, boundary: &Path) -> Option<Finding> {
    let written = link.read_link().ok()?;
    let end = resolve(Path::new("/"), link, Last::Follow, &mut |hop| hop.read_link().ok());
    // An absolute link leads somewhere else on each machine.
    let stays = written.is_relative() && end.is_ok_and(|end| end.starts_with(boundary));
    let message = format!("this link leads to {}, outside the project", written.display());
    (!stays).then(|| {
        Finding::about(
            rules::ESCAPING_SYMLINK,
            link,
            message,
            "put the file itself here, or use a relative link within the project",
        )
    })
}

/// `own` files have been checked as skills.
pub(crate) fn check_bundle(
    bundle: &Bundle,
    is_own: impl Fn(&Path) -> bool,
    boundary: &Path,
    validators: &Validators,
) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for (relative, entry) in &bundle.entries {
        let path = bundle.root.join(relative);
        match entry {
            BundleEntry::Link(_) => findings.extend(check_link(&path, boundary)),
            BundleEntry::File { size, .. } if *size <= MAX_TEXT_BYTES && !is_own(&path) => {
                let mut bytes = Vec::with_capacity(*size as usize);
                let read = bundle.reader(relative).map(|mut file| file.read_to_end(&mut bytes));
                findings.extend(read.err().as_ref().map(Finding::unreadable));
                // Images and other binary files hold no text for a model.
                if let Ok(file) = SourceFile::from_bytes(&path, &bytes) {
                    findings.extend(check_text(&Arc::new(file), validators)?);
                }
            }
            BundleEntry::File { .. } => {}
        }
    }
    Ok(findings)
}

pub(crate) fn check_text(
    file: &Arc<SourceFile>,
    validators: &Validators,
) -> Result<Vec<Finding>, Error> {
    Ok(validators
        .check_bundled(file)?
        .into_iter()
        .map(|found| Finding::from_validator(found, file))
        .collect())
}
