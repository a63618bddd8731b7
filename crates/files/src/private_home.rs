//! Fills the brokered view's `HOME`. It lasts, so an earlier call may have left links in it.

use std::io;
use std::path::Path;

use cap_std::fs::Dir;
use skillcage_grants::SandboxSpec;

/// `certificates` are those that a sandbox with a proxy trusts.
pub fn prepare_home(home: &Path, spec: &SandboxSpec, certificates: Option<&str>) -> io::Result<()> {
    let dir = Dir::open_ambient_dir(home, cap_std::ambient_authority())?;
    let clear = |relative: &Path| {
        for above in relative.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().skip(1) {
            if !dir.symlink_metadata(above).is_ok_and(|found| found.is_dir()) {
                let _ = dir.remove_file(above);
                let _ = dir.create_dir(above);
            }
        }
        let _ = dir.remove_file(relative).or_else(|_| dir.remove_dir_all(relative));
    };
    let files =
        spec.home_files.iter().map(|(relative, content)| (relative.as_path(), content.as_str()));
    for (relative, content) in
        files.chain(certificates.map(|text| (Path::new(SandboxSpec::CA_FILE), text)))
    {
        if !dir.read(relative).is_ok_and(|found| found == content.as_bytes()) {
            clear(relative);
            dir.write(relative, content)?;
        }
    }
    for (relative, target) in &spec.home_links {
        let is_taken =
            relative.ancestors().skip(1).any(|above| spec.home_links.contains_key(above))
                || spec.home_files.keys().any(|file| file.starts_with(relative));
        if !is_taken && !dir.read_link_contents(relative).is_ok_and(|found| found == *target) {
            clear(relative);
            // Another call of the same skill may have just made it.
            dir.symlink_contents(target, relative)
                .or_else(|error| dir.read_link_contents(relative).map(drop).or(Err(error)))?;
        }
    }
    Ok(())
}
