//! Checks that objects are what their names say, and moves them into a repository.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use flate2::bufread::ZlibDecoder;
use sha1::{Digest, Sha1};
use sha2::Sha256;

use crate::plumbing::Git;

/// A small file can inflate to far more than any that git stores loose.
const MAX_LOOSE_BYTES: u64 = 16 << 30;

fn digest<D: Digest + io::Write>(mut content: impl Read) -> io::Result<String> {
    let mut hasher = D::new();
    io::copy(&mut content, &mut hasher)?;
    Ok(crate::index::hex(&hasher.finalize()))
}

/// Whether `file` is the loose object `id`, and nothing else. git believes the name when it checks a file out.
pub fn is_loose_object_of(file: File, id: &str) -> bool {
    let mut compressed = BufReader::new(file);
    let content = ZlibDecoder::new(&mut compressed).take(MAX_LOOSE_BYTES);
    let found = if id.len() == 40 { digest::<Sha1>(content) } else { digest::<Sha256>(content) };
    found.is_ok_and(|found| found == id) && compressed.fill_buf().is_ok_and(<[u8]>::is_empty)
}

/// The id that a repository with SHA-1 ids gives a file of this content.
pub fn blob_id(content: &[u8]) -> String {
    let head = format!("blob {}\0", content.len());
    crate::index::hex(&Sha1::new().chain_update(head).chain_update(content).finalize())
}

/// Whether `file` is what LFS has stored under `id`.
pub fn is_large_object_of(file: File, id: &str) -> bool {
    digest::<Sha256>(file).is_ok_and(|found| found == id)
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    dir.read_dir().into_iter().flatten().flatten().map(|found| found.path())
}

impl Git {
    /// Makes a pack's index from the pack itself, so that it names each object by its true content.
    pub fn index_pack(&self, pack: &Path, index: &Path) -> io::Result<()> {
        let start = ["-c", "pack.writeReverseIndex=false", "index-pack", "-o"].map(Path::new);
        self.run(&[start.as_slice(), &[index, pack]].concat(), b"").map(drop)
    }

    /// The ids that a pack's index lists, one on each line.
    pub fn ids_in_pack(&self, index: &Path) -> io::Result<String> {
        let format =
            if index.file_stem().is_some_and(|name| name.len() > 64) { "sha256" } else { "sha1" };
        let arguments = ["show-index".to_owned(), format!("--object-format={format}")];
        let listed = self.run_on(&arguments, File::open(index)?.into())?;
        let listed = String::from_utf8_lossy(&listed);
        Ok(listed
            .lines()
            .filter_map(|line| line.split(' ').nth(1))
            .map(|id| format!("{id}\n"))
            .collect())
    }

    /// Whether it has each of the ids on these lines.
    pub fn has_objects(&self, ids: &str) -> bool {
        let listed = || self.text(&["cat-file", "--batch-check=found"], ids);
        ids.is_empty() || listed().is_ok_and(|listed| listed.lines().all(|line| line == "found"))
    }

    /// Takes in all that the object folder `dir` holds.
    pub fn import_objects(&self, dir: &Path) -> io::Result<()> {
        let is_pack = |path: &PathBuf| path.extension().is_some_and(|found| found == "pack");
        for pack in entries(&dir.join("pack")).filter(is_pack) {
            let mut arguments = vec!["index-pack", "--stdin"];
            if pack.with_extension("promisor").exists() {
                arguments.push("--promisor");
            }
            self.run_on(&arguments, File::open(&pack)?.into())?;
        }
        let name =
            |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let folders = entries(dir).filter(|folder| name(folder).len() == 2);
        let loose: String = folders
            .flat_map(|folder| {
                entries(&folder).map(move |file| name(&folder) + &name(&file) + "\n")
            })
            .collect();
        if loose.is_empty() {
            return Ok(());
        }
        let mut packing = (self.with_only_objects(dir).command(&[
            "pack-objects",
            "--quiet",
            "--stdout",
            "--window=0",
        ]))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
        // It reads the whole list before it writes anything.
        let listed =
            packing.stdin.take().map(|mut list| io::Write::write_all(&mut list, loose.as_bytes()));
        let unpacked =
            packing.stdout.take().map(|pack| self.run_on(&["unpack-objects", "-q"], pack.into()));
        packing.wait()?;
        unpacked.transpose().and(listed.transpose()).map(drop)
    }
}
