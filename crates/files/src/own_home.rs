//! The folder that a skill has for `HOME`. It lasts, and parallel calls share it.
//!
//! Each call puts links, files and mount points into it that lead to what that call is granted. They
//! are listed beside the folder, so that a later call with other grants can take them out again.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use skillcage_grants::SandboxSpec;
use skillcage_grants::protected::agent_folders;

/// The home while one call furnishes it. An earlier call may have left links in it, and none is followed.
pub struct OwnHome {
    dir: Dir,
    list_file: PathBuf,
    /// What skillcage has made in it, by relative path.
    listed: BTreeSet<PathBuf>,
    /// What this call needs.
    needed: BTreeSet<PathBuf>,
    reserved: BTreeSet<PathBuf>,
    is_list_changed: bool,
    /// Keeps other calls from furnishing it meanwhile.
    _lock: File,
}

impl OwnHome {
    /// Waits for other calls to finish furnishing it.
    pub fn open(home: &Path) -> io::Result<Self> {
        // The skill may have locked its own home.
        std::fs::set_permissions(home, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let _lock = File::open(home.parent().unwrap_or(home))?;
        _lock.lock()?;
        let list_file = home.with_extension("json");
        let listed = std::fs::read(&list_file).ok();
        Ok(Self {
            dir: Dir::open_ambient_dir(home, cap_std::ambient_authority())?,
            listed: listed
                .and_then(|bytes| serde_json::from_slice(&bytes).ok())
                .unwrap_or_default(),
            list_file,
            needed: BTreeSet::new(),
            reserved: BTreeSet::new(),
            is_list_changed: false,
            _lock,
        })
    }

    fn clear(&mut self, relative: &Path) {
        let _ = self.dir.remove_file(relative).or_else(|_| self.dir.remove_dir_all(relative));
        self.is_list_changed |= self.listed.insert(relative.to_owned());
    }

    /// Makes a folder, and those above it, in the place of whatever else is there.
    pub fn make_dir(&mut self, relative: &Path) -> io::Result<()> {
        if relative.as_os_str().is_empty() || self.needed.contains(relative) {
            return Ok(());
        }
        self.make_dir(relative.parent().unwrap_or(Path::new("")))?;
        self.needed.insert(relative.to_owned());
        match self.dir.symlink_metadata(relative) {
            Ok(found) if found.is_dir() => {
                let mode = cap_std::fs::PermissionsExt::mode(&found.permissions());
                if mode & 0o700 != 0o700 {
                    let open = cap_std::fs::PermissionsExt::from_mode(mode | 0o700);
                    self.dir.set_permissions(relative, open)?;
                }
                Ok(())
            }
            _ => {
                self.clear(relative);
                self.dir.create_dir(relative)
            }
        }
    }

    /// Has `create` make something, unless `is_there` finds it as it should be.
    fn make(
        &mut self,
        relative: &Path,
        is_there: impl FnOnce(&Dir) -> bool,
        create: impl FnOnce(&Dir) -> io::Result<()>,
    ) -> io::Result<()> {
        self.make_dir(relative.parent().unwrap_or(Path::new("")))?;
        if self.needed.insert(relative.to_owned()) && !is_there(&self.dir) {
            self.clear(relative);
            create(&self.dir)?;
        }
        Ok(())
    }

    /// Makes a regular file to mount on. One that the skill keeps there will do.
    pub fn make_mount_point(&mut self, relative: &Path) -> io::Result<()> {
        let is_file = |dir: &Dir| dir.symlink_metadata(relative).is_ok_and(|found| found.is_file());
        self.make(relative, is_file, |dir| dir.write(relative, ""))
    }

    /// Makes a file with this content.
    pub fn make_file(&mut self, relative: &Path, content: &[u8]) -> io::Result<()> {
        let is_same = |dir: &Dir| {
            dir.symlink_metadata(relative).is_ok_and(|found| found.is_file())
                && dir.read(relative).is_ok_and(|found| found == content)
        };
        self.make(relative, is_same, |dir| dir.write(relative, content))
    }

    /// Makes a link, unless this call has made something there already, or a link above.
    pub fn make_link(&mut self, relative: &Path, target: &Path) -> io::Result<()> {
        let is_link = |above: &Path| self.dir.read_link_contents(above).is_ok();
        if relative.ancestors().any(|above| self.needed.contains(above) && is_link(above)) {
            return Ok(());
        }
        let is_same =
            |dir: &Dir| dir.read_link_contents(relative).is_ok_and(|found| found == target);
        self.make(relative, is_same, |dir| dir.symlink_contents(target, relative))
    }

    /// Makes the folders above a granted path, at which the call may put a link later.
    pub fn reserve(&mut self, relative: &Path) -> io::Result<()> {
        self.is_list_changed |= self.listed.insert(relative.to_owned());
        self.reserved.insert(relative.to_owned());
        self.make_dir(relative.parent().unwrap_or(Path::new("")))
    }

    /// `certificates` are those that a sandbox with a proxy trusts.
    fn add_files(&mut self, spec: &SandboxSpec, certificates: Option<&str>) -> io::Result<()> {
        let files = spec
            .home_files
            .iter()
            .chain(&spec.tool_settings)
            .map(|(relative, content)| (relative.as_path(), content.as_str()));
        let trusted = certificates.map(|text| (Path::new(SandboxSpec::CA_FILE), text));
        files
            .chain(trusted)
            .try_for_each(|(relative, content)| self.make_file(relative, content.as_bytes()))
    }

    /// Furnishes it for a call that sees the machine's own paths, and so reaches its grants by links.
    pub fn furnish_with_links(
        home: &Path,
        spec: &SandboxSpec,
        certificates: Option<&str>,
        call_dir: &Path,
    ) -> io::Result<()> {
        let mut own = Self::open(home)?;
        own.add_files(spec, certificates)?;
        for cache in &spec.files.caches {
            own.make_dir(&cache.in_home)?;
            // A script may spell the user's own place for a cache that the skill has elsewhere, such as `~/go`.
            let usual = cache.real.strip_prefix(&spec.files.home);
            if let Some(usual) =
                usual.ok().filter(|_| !spec.files.is_skills_own_in_home(&cache.real))
            {
                own.make_link(usual, &cache.real)?;
            }
        }
        spec.home_links
            .iter()
            .try_for_each(|(relative, target)| own.make_link(relative, target))?;
        own.finish(call_dir)
    }

    /// Takes out what earlier calls needed and this one does not.
    fn remove_unneeded(&mut self) {
        let unneeded: Vec<_> = self.listed.difference(&self.needed).cloned().collect();
        for relative in unneeded.iter().rev() {
            // A folder stays if the skill has put something of its own into it.
            let _ = self.dir.remove_file(relative).or_else(|_| self.dir.remove_dir(relative));
            self.is_list_changed |=
                !self.reserved.contains(relative) && self.listed.remove(relative);
        }
        // Only names with a leading dot are the skill's own. At any other, a call may have left a link to what it wrote.
        let names = self
            .dir
            .entries()
            .into_iter()
            .flatten()
            .flatten()
            .map(|found| PathBuf::from(found.file_name()));
        let visible = names.filter(|name| !name.as_os_str().as_encoded_bytes().starts_with(b"."));
        let mut pending: Vec<_> = visible.chain(agent_folders().map(PathBuf::from)).collect();
        while let Some(relative) = pending.pop() {
            if !self.needed.contains(&relative) {
                let _ =
                    self.dir.remove_file(&relative).or_else(|_| self.dir.remove_dir_all(&relative));
            } else if self.dir.symlink_metadata(&relative).is_ok_and(|found| found.is_dir()) {
                let inside = self.dir.read_dir(&relative).into_iter().flatten().flatten();
                pending.extend(inside.map(|found| relative.join(found.file_name())));
            }
        }
    }

    /// Stores the list, and lets other calls in.
    pub fn finish(mut self, call_dir: &Path) -> io::Result<()> {
        // Each running call has a folder beside this one's, and may be using what this one does not need.
        if call_dir.parent().unwrap_or(call_dir).read_dir()?.nth(1).is_none() {
            self.remove_unneeded();
        }
        if !self.is_list_changed {
            return Ok(());
        }
        let listed: Vec<_> = self.listed.iter().filter_map(|path| path.to_str()).collect();
        skillcage_base::replace_private_with(&self.list_file, |file| {
            file.write_all(&serde_json::to_vec(&listed)?)
        })
    }
}
