//! Findings in a skill's other files: links, and what the validators see.

use std::path::Path;
use std::sync::Arc;

use skillcage_engine::base::{InputError, Last, resolve};
use skillcage_engine::skill::{Bundle, BundleEntry, SourceFile};
use skillcage_engine::{Error, Validators};

use crate::finding::Finding;
use crate::rules;
use crate::text::{MAX_TEXT_BYTES, as_text, has_text_name};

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
            BundleEntry::File { .. } if is_own(&path) => {}
            BundleEntry::File { size, .. } if *size <= MAX_TEXT_BYTES => {
                match bundle.read(relative).map(|bytes| as_text(&path, &bytes)) {
                    Ok(Some(file)) => findings.extend(check_text(&Arc::new(file), validators)?),
                    Ok(None) => {}
                    Err(error) => findings.push(Finding::unreadable(&error)),
                }
            }
            BundleEntry::File { .. } if has_text_name(&path) => {
                let error = InputError::in_file(
                    &path,
                    "is larger than the limit of 4 MiB, so it was not checked",
                );
                findings.push(Finding {
                    severity: skillcage_engine::Severity::Warning,
                    ..Finding::unreadable(&error)
                });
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
