//! A hash-chained, rotated file of JSON lines that many processes append to.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillcage_base::sha256_hex;
use skillcage_skill::{InputError, Location};

use skillcage_base::make_private_dir;
use skillcage_base::timestamp;

const VERSION: u32 = 1;
const ROTATE_AT_BYTES: u64 = 16 << 20;
const KEPT_FILES: usize = 8;
/// Older files beyond that number go. A flood of records pushes out no recent one.
const KEPT_FOR: Duration = Duration::from_secs(90 * 24 * 60 * 60);
const HASH_FIELD: &str = ",\"hash\":\"";
/// The head is always this long, so that one write replaces it.
const HEAD_BYTES: usize = 192;
pub(super) const ARCHIVE_PREFIX: &str = "audit-until-";

/// A user's audit log.
#[derive(Clone, Debug)]
pub struct AuditLog {
    pub(super) dir: PathBuf,
    keeps_unsent: bool,
    rotate_at: u64,
    kept_for: Duration,
}

/// Whether the log is as it was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChainState {
    /// Each record follows from the one before.
    Intact {
        /// How many there are.
        records: u64,
    },
    /// A record was changed or removed.
    Broken(ChainFault),
}

/// The first place at which the log is not as it was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{location}: {message}")]
pub struct ChainFault {
    /// The file and line.
    pub location: Location,
    /// What is wrong there.
    pub message: String,
}

/// Where the chain ends, kept apart from it so that a cut at either end shows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Head {
    version: u32,
    /// Records up to this one were dropped by rotation.
    dropped: u64,
    seq: u64,
    hash: String,
}

#[derive(Deserialize)]
struct Link {
    seq: u64,
    prev: String,
    hash: String,
}

impl Link {
    /// `None` unless the line is a record whose hash is its own.
    fn of(line: &[u8]) -> Option<Self> {
        let line = std::str::from_utf8(line).ok()?;
        let link: Self = serde_json::from_str(line).ok()?;
        let body = line.strip_suffix(&format!("{HASH_FIELD}{}\"}}", link.hash))?;
        (sha256_hex(body.as_bytes()) == link.hash).then_some(link)
    }
}

impl AuditLog {
    /// The log in `dir`.
    pub fn new(dir: PathBuf) -> Self {
        Self { dir, keeps_unsent: false, rotate_at: ROTATE_AT_BYTES, kept_for: KEPT_FOR }
    }

    /// Sets whether rotation keeps the records that a collector has yet to take.
    pub(super) fn keeping_unsent(self, keeps_unsent: bool) -> Self {
        Self { keeps_unsent, ..self }
    }

    /// All that it has, oldest first.
    pub fn files(&self) -> Vec<PathBuf> {
        self.files_after(0)
    }

    fn files_after(&self, seq: u64) -> Vec<PathBuf> {
        let rotated =
            self.rotated().into_iter().filter(|(last, _)| *last > seq).map(|(_, path)| path);
        rotated.chain(Some(self.current()).filter(|path| path.exists())).collect()
    }

    /// The files that may have records after `seq`, oldest first. They are opened while none is being rotated.
    pub(super) fn open_after(&self, seq: u64) -> io::Result<Vec<File>> {
        let head = File::open(self.dir.join("audit.head")).ok();
        head.iter().try_for_each(File::lock_shared)?;
        self.files_after(seq).into_iter().map(File::open).collect()
    }

    /// The number of the newest record.
    pub(super) fn last_seq(&self) -> u64 {
        let in_current = File::open(self.current())
            .and_then(|file| last_line(&file))
            .ok()
            .and_then(|(_, line)| Link::of(&line?));
        let in_head = File::open(self.dir.join("audit.head")).and_then(|file| read_head(&file));
        in_current.map_or(0, |link| link.seq).max(in_head.map_or(0, |head| head.seq))
    }

    fn current(&self) -> PathBuf {
        self.dir.join("audit.jsonl")
    }

    /// Each is named after its last record, and they come oldest first.
    fn rotated(&self) -> Vec<(u64, PathBuf)> {
        let numbered = |path: PathBuf| {
            Some((
                path.file_name()?
                    .to_str()?
                    .strip_prefix("audit.")?
                    .strip_suffix(".jsonl")?
                    .parse()
                    .ok()?,
                path,
            ))
        };
        let mut files: Vec<_> = self
            .dir
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| numbered(entry.path()))
            .collect();
        files.sort();
        files
    }

    /// Appends the events, each a JSON object. Gives the lines that they have become.
    pub(crate) fn append(&self, events: Vec<Value>) -> Result<String, InputError> {
        self.append_locked(events).map_err(|error| InputError::in_file(self.current(), error))
    }

    fn append_locked(&self, events: Vec<Value>) -> io::Result<String> {
        let open = |path: PathBuf, appends| {
            OpenOptions::new()
                .read(true)
                .write(true)
                .append(appends)
                .create(true)
                .mode(0o600)
                .open(path)
        };
        let head_file = open(self.dir.join("audit.head"), false).or_else(|_| {
            make_private_dir(&self.dir).and_then(|()| open(self.dir.join("audit.head"), false))
        })?;
        head_file.lock()?;
        let mut head = read_head(&head_file)?;
        let mut file = open(self.current(), true)?;
        // Without its head, the log's end may have been cut off unseen, so the log says so.
        let lost_head = (head.seq == 0 && file.metadata()?.len() > 0)
            .then(|| serde_json::json!(super::event::Event::HeadMissing));
        // A process may have been killed between its record and the head. The head is never moved back.
        let (whole_bytes, last) = last_line(&file)?;
        // Half a record that a kill or a full disk has left is cut off. Its command never started.
        if whole_bytes < file.metadata()?.len() {
            file.set_len(whole_bytes)?;
        }
        if let Some(last) = last.as_deref().and_then(Link::of).filter(|last| last.seq > head.seq) {
            (head.seq, head.hash) = (last.seq, last.hash);
        }
        if file.metadata()?.len() >= self.rotate_at {
            self.rotate(&mut head, &head_file)?;
            file = open(self.current(), true)?;
        }
        // What a call records on its way reaches the disk with its outcome.
        let is_on_the_way = |event: &Value| {
            event["event"] == "request"
                || (event["event"] == "unconfined" && event["skill"] == "")
                || (event["event"] == "decision" && event["decision"] == "allowed")
        };
        let must_last =
            lost_head.is_some() || head.version == 0 || !events.iter().all(is_on_the_way);
        let is_new = file.metadata()?.len() == 0;
        // The mark of a log that was deleted would keep the first records of this one from the collector.
        if head.seq == 0 {
            let _ = fs::remove_file(self.dir.join(super::mark::MARK_FILE));
        }
        let mut text = String::new();
        for event in lost_head.into_iter().chain(events) {
            head.seq += 1;
            let fields = event.to_string();
            let body = format!(
                r#"{{"version":{VERSION},"seq":{},"time":"{}",{},"prev":"{}""#,
                head.seq,
                timestamp(),
                &fields[1..fields.len() - 1],
                head.hash
            );
            head.hash = sha256_hex(body.as_bytes());
            text.push_str(&format!("{body}{HASH_FIELD}{}\"}}\n", head.hash));
        }
        file.write_all(text.as_bytes())?;
        if is_new {
            File::open(&self.dir)?.sync_all()?;
        }
        // The head follows only what has lasted, so a power cut cannot leave it ahead of the log.
        if must_last {
            file.sync_data().and_then(|()| write_head(&head_file, &head))?;
        }
        Ok(text)
    }

    /// Each step leaves a log that verifies, since the process may be killed after any.
    fn rotate(&self, head: &mut Head, head_file: &File) -> io::Result<()> {
        File::open(self.current())?.sync_data()?;
        let rotated = self.rotated();
        let surplus = &rotated[..(rotated.len() + 1).saturating_sub(KEPT_FILES)];
        let is_old = |(_, path): &&(u64, PathBuf)| {
            path.metadata()
                .and_then(|file| file.modified())
                .is_ok_and(|time| time.elapsed().unwrap_or_default() >= self.kept_for)
        };
        let sent = if self.keeps_unsent { super::mark::Mark::of(&self.dir).seq } else { u64::MAX };
        let surplus =
            &surplus[..surplus.iter().take_while(|file| is_old(file) && file.0 <= sent).count()];
        head.dropped = surplus.last().map_or(head.dropped, |(last, _)| *last);
        write_head(head_file, head)?;
        surplus.iter().try_for_each(|(_, path)| fs::remove_file(path))?;
        fs::rename(self.current(), self.dir.join(format!("audit.{:012}.jsonl", head.seq)))
    }

    /// Calls `visit` with each whole line and its place, oldest first.
    fn each_line<E: From<InputError>>(
        &self,
        mut visit: impl FnMut(&[u8], Location) -> Result<(), E>,
    ) -> Result<Head, E> {
        let head_path = self.dir.join("audit.head");
        // Opened under the lock and read after it, so that a slow reader holds up no command.
        let snapshot = || -> io::Result<_> {
            let head_file = File::open(&head_path).map(Some).or_else(|error| {
                if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) }
            })?;
            let head = head_file
                .as_ref()
                .map(|file| file.lock_shared().and_then(|()| read_head(file)))
                .transpose()?
                .unwrap_or_default();
            let opened = self.files().into_iter().map(|path| {
                File::open(&path).and_then(|file| Ok((file.metadata()?.len(), file, path)))
            });
            Ok((head, opened.collect::<io::Result<Vec<_>>>()?))
        };
        let (head, files) = snapshot().map_err(|error| InputError::in_file(&self.dir, error))?;
        for (length, file, path) in files {
            let (mut reader, mut line) = (BufReader::new(file.take(length)), Vec::new());
            for number in 1.. {
                line.clear();
                reader
                    .read_until(b'\n', &mut line)
                    .map_err(|error| InputError::in_file(&path, error))?;
                let Some(whole) = line.strip_suffix(b"\n") else { break };
                visit(whole, Location { line: Some(number), ..Location::file(&path) })?;
            }
        }
        Ok(head)
    }

    /// Calls `visit` with each record, oldest first. Gives the places of the lines that are none.
    pub fn read<E: From<InputError>>(
        &self,
        mut visit: impl FnMut(Value) -> Result<(), E>,
    ) -> Result<Vec<Location>, E> {
        let mut damaged = Vec::new();
        self.each_line(|line, location| match serde_json::from_slice(line) {
            Ok(record) => visit(record),
            Err(_) => {
                damaged.push(location);
                Ok(())
            }
        })?;
        Ok(damaged)
    }

    /// Moves the log to a folder beside it, and begins a new chain that says so. Gives that folder.
    pub fn reset(&self) -> Result<PathBuf, InputError> {
        let fault = match self.verify() {
            Ok(ChainState::Intact { .. }) => None,
            Ok(ChainState::Broken(fault)) => Some(fault.to_string()),
            Err(error) => Some(error.to_string()),
        };
        let archive = self.dir.join(format!("{ARCHIVE_PREFIX}{}", timestamp().replace(':', "")));
        let set_aside = || -> io::Result<()> {
            make_private_dir(&archive)?;
            let head_path = self.dir.join("audit.head");
            let head = OpenOptions::new()
                .write(true)
                .create(true)
                .truncate(false)
                .mode(0o600)
                .open(&head_path)?;
            head.lock()?;
            fs::copy(&head_path, archive.join("audit.head"))?;
            for path in self.files() {
                fs::rename(&path, archive.join(path.file_name().unwrap_or_default()))?;
            }
            super::mark::move_mark(&self.dir, &archive)?;
            head.set_len(0)
        };
        set_aside().map_err(|error| InputError::in_file(&self.dir, error))?;
        self.append(vec![serde_json::json!(super::event::Event::Reset {
            archive: &archive,
            fault
        })])?;
        Ok(archive)
    }

    /// Follows the chain of records up to its first fault.
    pub fn verify(&self) -> Result<ChainState, InputError> {
        let (mut count, mut fault) = (0, None);
        let mut first: Option<(u64, Location)> = None;
        let mut last: Option<(Link, Location)> = None;
        let head = self.each_line(|line, location| {
            let problem = match (Link::of(line), &last) {
                _ if fault.is_some() => return Ok::<_, InputError>(()),
                (None, _) => "this record was edited".to_owned(),
                (Some(link), Some((before, _))) if link.seq != before.seq + 1 => format!(
                    "record {} follows record {}: records were removed or reordered",
                    link.seq, before.seq
                ),
                (Some(link), Some((before, _))) if link.prev != before.hash => {
                    "this record does not follow from the one before: one of them was replaced"
                        .into()
                }
                (Some(link), _) => {
                    count += 1;
                    first.get_or_insert((link.seq, location.clone()));
                    last = Some((link, location));
                    return Ok(());
                }
            };
            fault = Some(ChainFault { location, message: problem });
            Ok(())
        })?;
        let at_start = first.filter(|(seq, _)| *seq > head.dropped + 1).map(|(seq, location)| {
            ChainFault { location, message: format!("the records before {seq} were removed") }
        });
        let (last_seq, location) =
            last.as_ref().map_or((0, Location::file(self.current())), |(link, location)| {
                (link.seq, location.clone())
            });
        let at_end = match last {
            _ if last_seq < head.seq => {
                Some(format!("the records after {last_seq} were removed; there were {}", head.seq))
            }
            Some((link, _)) if link.seq == head.seq && link.hash != head.hash => {
                Some("the last record was replaced".into())
            }
            Some(_) if head.version == 0 => {
                Some("audit.head, which marks the end of the log, is missing".into())
            }
            _ => None,
        };
        Ok(at_start
            .or(fault)
            .or(at_end.map(|message| ChainFault { location, message }))
            .map_or(ChainState::Intact { records: count }, ChainState::Broken))
    }
}

fn read_head(file: &File) -> io::Result<Head> {
    let mut bytes = [0; HEAD_BYTES];
    match file.read_at(&mut bytes, 0)? {
        0 => Ok(Head::default()),
        length => match serde_json::from_slice(&bytes[..length]) {
            Ok(head @ Head { version: VERSION, .. }) => Ok(head),
            Ok(_) => Err(io::Error::other("audit.head beside it is from a later release")),
            // It is then as good as missing, which the log records.
            Err(_) => Ok(Head::default()),
        },
    }
}

fn write_head(file: &File, head: &Head) -> io::Result<()> {
    let json = serde_json::to_string(&Head { version: VERSION, ..head.clone() })?;
    file.write_all_at(format!("{json:width$}\n", width = HEAD_BYTES - 1).as_bytes(), 0)
}

/// The length of the whole lines, and the last of them.
fn last_line(file: &File) -> io::Result<(u64, Option<Vec<u8>>)> {
    let length = file.metadata()?.len();
    let mut window = 4096;
    loop {
        let start = length.saturating_sub(window);
        let mut tail = vec![0; (length - start) as usize];
        file.read_exact_at(&mut tail, start)?;
        let mut breaks =
            tail.iter().enumerate().rev().filter(|(_, byte)| **byte == b'\n').map(|(at, _)| at);
        let (end, before) = (breaks.next(), breaks.next());
        if before.is_some() || start == 0 {
            let whole = end.map_or(0, |end| start + end as u64 + 1);
            return Ok((whole, end.map(|end| tail[before.map_or(0, |at| at + 1)..end].to_vec())));
        }
        window *= 8;
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::json;

    use super::*;

    fn log_in(dir: &Path) -> AuditLog {
        AuditLog { rotate_at: 1000, kept_for: Duration::ZERO, ..AuditLog::new(dir.into()) }
    }

    #[test]
    fn the_chain_runs_through_rotated_files() {
        let dir = tempfile::tempdir().unwrap();
        let log = log_in(dir.path());
        (0..200).for_each(|number| drop(log.append(vec![json!({"number": number})]).unwrap()));
        assert_eq!(log.rotated().len(), KEPT_FILES);
        assert!(matches!(log.verify().unwrap(), ChainState::Intact { records: 30..200 }));
        fs::remove_file(&log.rotated()[0].1).unwrap();
        assert!(
            matches!(log.verify().unwrap(), ChainState::Broken(fault) if fault.message.contains("records before"))
        );
    }

    #[test]
    fn a_flood_of_records_removes_no_recent_one() {
        let dir = tempfile::tempdir().unwrap();
        let log = AuditLog { kept_for: KEPT_FOR, ..log_in(dir.path()) };
        (0..200).for_each(|number| drop(log.append(vec![json!({"number": number})]).unwrap()));
        assert_eq!(log.verify().unwrap(), ChainState::Intact { records: 200 });
    }

    #[test]
    fn half_a_record_and_a_late_head_are_no_faults() {
        let dir = tempfile::tempdir().unwrap();
        let log = log_in(dir.path());
        log.append(vec![json!({"number": 1})]).unwrap();
        let head = fs::read(dir.path().join("audit.head")).unwrap();
        log.append(vec![json!({"number": 2})]).unwrap();
        fs::write(dir.path().join("audit.head"), head).unwrap();
        OpenOptions::new()
            .append(true)
            .open(log.current())
            .unwrap()
            .write_all(br#"{"version":1,"se"#)
            .unwrap();
        assert_eq!(log.verify().unwrap(), ChainState::Intact { records: 2 });
        log.append(vec![json!({"number": 3})]).unwrap();
        assert_eq!(log.verify().unwrap(), ChainState::Intact { records: 3 });
    }

    #[test]
    fn what_a_collector_has_not_taken_outlasts_rotation_and_a_reset() {
        let dir = tempfile::tempdir().unwrap();
        let (log, taken) =
            (log_in(dir.path()).keeping_unsent(true), std::cell::RefCell::new(Vec::new()));
        let take = |lines: &[String]| {
            let numbers = lines
                .iter()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()["number"].as_u64());
            taken.borrow_mut().extend(numbers.flatten());
            Ok(())
        };
        for number in 0..300 {
            log.append(vec![json!({"number": number})]).unwrap();
            if number < 50 && number % 7 == 0 {
                log.send_unsent(300, &take).unwrap();
            }
        }
        assert!(
            log.send_unsent(300, &|_| Err(InputError::in_file("collector", "is down"))).is_err()
        );
        assert_eq!(log.unsent_count(), 250);
        log.reset().unwrap();
        log.set_aside()[0].send_unsent(300, &take).unwrap();
        assert_eq!(*taken.borrow(), Vec::from_iter(0..300));
    }
}
