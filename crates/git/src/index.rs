//! git's index: versions 2 to 4 of gitformat-index(5), split or whole.
//!
//! A call can write these bytes, so each length is checked, and the file is read instead of mapped.

use std::path::Path;

use sha1::{Digest, Sha1};
use sha2::Sha256;

const MAX_FILE_BYTES: u64 = 1 << 30;
const STAT_BYTES: usize = 40;
const ASSUME_UNCHANGED: u16 = 0x8000;
const EXTENDED: u16 = 0x4000;
const NAME_LENGTH: u16 = 0x0fff;
const INTENT_TO_ADD: u16 = 0x2000;
const STAGE: u16 = 0x3000;
const MODE_AT: std::ops::Range<usize> = 24..28;

/// An id as git prints it.
pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// How a repository names its objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectFormat {
    /// SHA-1, which is git's default.
    Sha1,
    /// `--object-format=sha256`.
    Sha256,
}

impl ObjectFormat {
    pub(crate) fn id_bytes(self) -> usize {
        if self == Self::Sha1 { 20 } else { 32 }
    }

    fn hash(self, bytes: &[u8]) -> Vec<u8> {
        if self == Self::Sha1 {
            Sha1::digest(bytes).to_vec()
        } else {
            Sha256::digest(bytes).to_vec()
        }
    }

    /// The id that a file with this content has.
    pub fn blob_id(self, content: &[u8]) -> Vec<u8> {
        self.hash(&[format!("blob {}\0", content.len()).as_bytes(), content].concat())
    }
}

/// One tracked path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    /// The path from the work tree's root.
    pub path: Vec<u8>,
    /// The id of the entry's object.
    pub id: Vec<u8>,
    /// Times, inode, mode, owner and size, as git last saw the file.
    stat: [u8; STAT_BYTES],
    flags: u16,
    extended_flags: u16,
}

impl IndexEntry {
    /// The mode, as a tree would have it.
    pub fn mode(&self) -> u32 {
        self.stat_field(MODE_AT.start)
    }

    fn stat_field(&self, at: usize) -> u32 {
        self.stat
            .get(at..)
            .and_then(<[u8]>::first_chunk)
            .map_or(0, |bytes| u32::from_be_bytes(*bytes))
    }

    /// The file's change time and modification time as git remembers them, in seconds.
    pub fn remembered_times(&self) -> (u32, u32) {
        (self.stat_field(0), self.stat_field(8))
    }

    /// Whether both remember the same of the file.
    pub fn remembers_as(&self, other: &Self) -> bool {
        self.stat == other.stat
    }

    /// Whether it is marked `assume-unchanged`.
    pub fn is_assumed_unchanged(&self) -> bool {
        self.flags & ASSUME_UNCHANGED != 0
    }

    /// Whether git is told not to look at the file, so that it may differ unseen.
    pub fn is_overlooked(&self) -> bool {
        self.flags & !STAGE != 0 || self.extended_flags & !INTENT_TO_ADD != 0
    }

    /// All but what git remembers of the file's times and inode.
    pub fn meaning(&self) -> (&[u8], &[u8], u32, u16, u16) {
        (&self.path, &self.id, self.mode(), self.flags, self.extended_flags)
    }

    /// Whether `git add -N` has named it, with no content.
    pub fn is_only_announced(&self) -> bool {
        self.extended_flags & INTENT_TO_ADD != 0
    }
}

/// The entries, in order of their paths.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Index {
    entries: Vec<IndexEntry>,
    /// The repository's object format.
    pub format: ObjectFormat,
}

impl Index {
    /// `None` if it is missing or damaged. The shared part of a split one is looked for in `dirs`.
    pub fn read(file: &Path, format: ObjectFormat, dirs: &[&Path]) -> Option<Self> {
        Self::from_bytes(&read_bounded(file)?, format, dirs)
    }

    /// Reads an index from its file's content.
    pub fn from_bytes(bytes: &[u8], format: ObjectFormat, dirs: &[&Path]) -> Option<Self> {
        let (mut entries, link) = parse(bytes, format)?;
        if let Some(mut link) = link.filter(|link| link.0.iter().any(|&byte| byte != 0)) {
            let name = hex(link.take(format.id_bytes())?);
            let shared = dirs
                .iter()
                .find_map(|dir| read_bounded(&dir.join(format!("sharedindex.{name}"))))?;
            entries = merge_split(parse(&shared, format)?.0, entries, link)?;
        }
        // Look-ups rely on the order, and so does git.
        let is_in_order = |one: &IndexEntry, next: &IndexEntry| {
            (&one.path, one.flags & STAGE) < (&next.path, next.flags & STAGE)
        };
        entries.is_sorted_by(is_in_order).then_some(Self { entries, format })
    }

    /// The entries, in order of their paths.
    pub fn entries(&self) -> &[IndexEntry] {
        &self.entries
    }

    /// Sets or clears the flag with which git takes a file for unchanged. Gives whether it has the path.
    pub fn assume_unchanged(&mut self, path: &[u8], is_assumed: bool) -> bool {
        let first = self.entries.partition_point(|entry| entry.path.as_slice() < path);
        let entries = self.entries.iter_mut().skip(first).take_while(|entry| entry.path == path);
        let flag = if is_assumed { ASSUME_UNCHANGED } else { 0 };
        entries.map(|entry| entry.flags = entry.flags & !ASSUME_UNCHANGED | flag).count() > 0
    }

    /// Has the entries of `path` remember this file, as if git had just looked at it.
    pub fn remember_file(&mut self, path: &[u8], file: &std::fs::Metadata) {
        use std::os::unix::fs::MetadataExt;
        let first = self.entries.partition_point(|entry| entry.path.as_slice() < path);
        for entry in self.entries.iter_mut().skip(first).take_while(|entry| entry.path == path) {
            let times = [file.ctime(), file.ctime_nsec(), file.mtime(), file.mtime_nsec()]
                .map(i64::cast_unsigned);
            let others = [
                file.dev(),
                file.ino(),
                entry.mode().into(),
                file.uid().into(),
                file.gid().into(),
                file.len(),
            ];
            // git keeps the low half of each.
            let fields = times
                .into_iter()
                .chain(others)
                .flat_map(|field| field.to_be_bytes().into_iter().skip(4));
            entry.stat.iter_mut().zip(fields).for_each(|(byte, value)| *byte = value);
        }
    }

    /// Whether it has this path, or one below it.
    pub fn has_tree(&self, path: &[u8]) -> bool {
        let folder = [path, b"/"].concat();
        let first = self.entries.partition_point(|entry| entry.path < folder);
        self.get(path).next().is_some()
            || self.entries.get(first).is_some_and(|entry| entry.path.starts_with(&folder))
    }

    /// A whole index without extensions, which could say more than its entries. What git remembers of
    /// a file is taken from the entry that `remembered` gives, and is otherwise left for git to find out.
    pub fn encode<'a>(
        &'a self,
        remembered: impl Fn(&'a IndexEntry) -> Option<&'a IndexEntry>,
    ) -> Option<Vec<u8>> {
        let version =
            if self.entries.iter().any(|entry| entry.extended_flags != 0) { 3_u32 } else { 2 };
        let count = u32::try_from(self.entries.len()).ok()?;
        let mut bytes = [*b"DIRC", version.to_be_bytes(), count.to_be_bytes()].concat();
        for entry in &self.entries {
            let mut stat = remembered(entry).map_or([0; STAT_BYTES], |old| old.stat);
            stat.get_mut(MODE_AT)?.copy_from_slice(&entry.mode().to_be_bytes());
            let length = u16::try_from(entry.path.len()).unwrap_or(u16::MAX).min(NAME_LENGTH);
            let extended = (entry.extended_flags != 0).then_some(entry.extended_flags);
            let start = bytes.len();
            bytes.extend(stat.iter().chain(&entry.id));
            bytes.extend((entry.flags | length | extended.map_or(0, |_| EXTENDED)).to_be_bytes());
            bytes.extend(
                extended.into_iter().flat_map(u16::to_be_bytes).chain(entry.path.iter().copied()),
            );
            bytes.resize(start + (bytes.len() - start + 1).next_multiple_of(8), 0);
        }
        // A sparse index must say that it is one.
        if self.entries.iter().any(|entry| entry.path.ends_with(b"/")) {
            bytes.extend(b"sdir\0\0\0\0");
        }
        let checksum = self.format.hash(&bytes);
        Some([bytes, checksum].concat())
    }

    /// The entry of this index that means the same as `other`.
    pub fn like<'a>(&'a self, other: &'a IndexEntry) -> Option<&'a IndexEntry> {
        self.get(&other.path).find(|entry| entry.meaning() == other.meaning())
    }

    /// Whether both have the same entries, whatever they remember of the files.
    pub fn means_as(&self, other: &Self) -> bool {
        self.entries
            .iter()
            .map(IndexEntry::meaning)
            .eq(other.entries.iter().map(IndexEntry::meaning))
    }

    /// The entries for this path: one, or one for each side of a conflict.
    pub fn get<'a>(&'a self, path: &'a [u8]) -> impl Iterator<Item = &'a IndexEntry> {
        let first = self.entries.partition_point(|entry| entry.path.as_slice() < path);
        self.entries.iter().skip(first).take_while(move |entry| entry.path == path)
    }
}

fn read_bounded(path: &Path) -> Option<Vec<u8>> {
    path.metadata().ok().filter(|file| file.is_file() && file.len() <= MAX_FILE_BYTES)?;
    std::fs::read(path).ok()
}

/// What is left to read.
struct IndexReader<'a>(&'a [u8]);

impl<'a> IndexReader<'a> {
    fn take(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn count(&mut self) -> Option<usize> {
        u32::from_be_bytes(self.array()?).try_into().ok()
    }

    fn variable_length_number(&mut self) -> Option<usize> {
        let mut value = 0_usize;
        loop {
            let [byte] = self.array()?;
            value |= usize::from(byte & 0x7f);
            if byte & 0x80 == 0 {
                return Some(value);
            }
            value = value.checked_add(1)?.checked_mul(128)?;
        }
    }

    /// Which of `count` bits an EWAH bitmap sets.
    fn bitmap(&mut self, count: usize) -> Option<Vec<bool>> {
        let (_bits, words) = (self.count()?, self.count()?);
        let mut words = IndexReader(self.take(words.checked_mul(8)?)?);
        let mut bits = Vec::new();
        while let Some(marker) = words.array().map(u64::from_be_bytes) {
            let run = usize::try_from((marker >> 1 & 0xffff_ffff) * 64).ok()?;
            bits.extend(std::iter::repeat_n(
                marker & 1 == 1,
                run.min(count.saturating_sub(bits.len())),
            ));
            for _ in 0..marker >> 33 {
                let literal = u64::from_be_bytes(words.array()?);
                bits.extend((0..64).map(|bit| literal >> bit & 1 == 1));
            }
        }
        bits.resize(count, false);
        self.count().map(|_last_marker| bits)
    }
}

/// The entries, and the `link` extension of a split index.
fn parse(bytes: &[u8], format: ObjectFormat) -> Option<(Vec<IndexEntry>, Option<IndexReader<'_>>)> {
    let body = bytes.get(..bytes.len().checked_sub(format.id_bytes())?)?;
    let mut reader = IndexReader(body.strip_prefix(b"DIRC")?);
    let version = reader.count().filter(|version| (2..=4).contains(version))?;
    let mut entries: Vec<IndexEntry> = Vec::new();
    for _ in 0..reader.count()? {
        let left = reader.0.len();
        let (stat, id) = (reader.array()?, reader.take(format.id_bytes())?.to_vec());
        let flags = u16::from_be_bytes(reader.array()?);
        let extended_flags =
            if flags & EXTENDED == 0 { 0 } else { u16::from_be_bytes(reader.array()?) };
        let mut path = Vec::new();
        if version == 4 {
            let previous = entries.last().map_or(&[][..], |entry| &entry.path);
            let kept = previous.len().checked_sub(reader.variable_length_number()?)?;
            path.extend(previous.get(..kept.min(usize::from(NAME_LENGTH)))?);
        }
        path.extend(reader.take(reader.0.iter().position(|&byte| byte == 0)?)?);
        let length = left - reader.0.len();
        reader.take(if version == 4 { 1 } else { 8 - length % 8 })?;
        entries.push(IndexEntry {
            path,
            id,
            stat,
            flags: flags & !(EXTENDED | NAME_LENGTH),
            extended_flags,
        });
    }
    let mut link = None;
    while let Some(signature) = reader.array::<4>() {
        let length = reader.count()?;
        link = reader
            .take(length)
            .map(|data| (&signature == b"link").then_some(IndexReader(data)))?
            .or(link);
    }
    Some((entries, link))
}

fn merge_split(
    shared: Vec<IndexEntry>,
    own: Vec<IndexEntry>,
    mut link: IndexReader<'_>,
) -> Option<Vec<IndexEntry>> {
    let (deleted, replaced) = (link.bitmap(shared.len())?, link.bitmap(shared.len())?);
    let mut own = own.into_iter();
    let mut entries = Vec::new();
    for ((entry, is_deleted), is_replaced) in shared.into_iter().zip(deleted).zip(replaced) {
        let entry =
            if is_replaced { IndexEntry { path: entry.path, ..own.next()? } } else { entry };
        if !is_deleted {
            entries.push(entry);
        }
    }
    entries.extend(own);
    entries.sort_by(|a, b| (&a.path, a.flags & STAGE).cmp(&(&b.path, b.flags & STAGE)));
    Some(entries)
}
