//! Looks into one thread of a job, through its memory and `/proc`.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use skillcage_grants::StartedProgram;

use super::sys;

const PAGE_BYTES: u64 = 4096;
const USUAL_PATH_BYTES: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Task(pub i32);

impl Task {
    pub(super) fn read(self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        sys::read_memory(self.0, address, buffer)
    }

    pub(super) fn read_word(self, address: u64) -> Result<u64, Errno> {
        let mut word = [0; 8];
        self.read(address, &mut word).map(|()| u64::from_ne_bytes(word))
    }

    pub(super) fn write(self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        sys::write_memory(self.0, address, bytes)
    }

    /// Reads a C string from the task's memory. No read crosses a page, since the next one may not be mapped.
    pub(super) fn read_path(self, mut address: u64) -> Result<PathBuf, Errno> {
        let (mut bytes, mut buffer) = (Vec::new(), [0; USUAL_PATH_BYTES]);
        while bytes.len() < libc::PATH_MAX as usize {
            let in_page = usize::try_from(PAGE_BYTES - address % PAGE_BYTES).unwrap_or(1);
            let (piece, _) = buffer.split_at_mut(in_page.min(USUAL_PATH_BYTES));
            self.read(address, piece)?;
            let end = piece.iter().position(|&byte| byte == 0);
            bytes.extend_from_slice(piece.split_at(end.unwrap_or(piece.len())).0);
            if end.is_some() {
                return Ok(OsString::from_vec(bytes).into());
            }
            address = address.checked_add(piece.len() as u64).ok_or(Errno::FAULT)?;
        }
        Err(Errno::NAMETOOLONG)
    }

    pub(super) fn entry(self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.0).into()
    }

    /// What a descriptor, or `AT_FDCWD`, stands for: a path, or a label such as `pipe:[7]`.
    pub(super) fn descriptor_path(self, descriptor: i32) -> Result<PathBuf, Errno> {
        let link = if descriptor == libc::AT_FDCWD {
            self.entry("cwd")
        } else {
            format!("/proc/{}/fd/{descriptor}", self.0).into()
        };
        link.read_link().map_err(|_| Errno::BADF)
    }

    pub(super) fn descriptor_flags(self, descriptor: i32) -> Option<OFlags> {
        let flags = self.field(&format!("fdinfo/{descriptor}"), "flags:")?;
        u32::from_str_radix(&flags, 8).ok().map(OFlags::from_bits_retain)
    }

    pub(super) fn umask(self) -> Mode {
        let umask =
            self.field("status", "Umask:").and_then(|mask| u32::from_str_radix(&mask, 8).ok());
        Mode::from_bits_truncate(umask.unwrap_or(0o077))
    }

    pub(super) fn process(self) -> i32 {
        self.field("status", "Tgid:").and_then(|id| id.parse().ok()).unwrap_or(self.0)
    }

    /// Whether a signal that this thread does not block is waiting for it.
    pub(super) fn has_pending_signal(self) -> bool {
        let set = |name| {
            self.field("status", name)
                .and_then(|bits| u64::from_str_radix(&bits, 16).ok())
                .unwrap_or(0)
        };
        // The kernel may have picked another thread for one that is sent to the process.
        let shared = if self.process() == self.0 { set("ShdPnd:") } else { 0 };
        (set("SigPnd:") | shared) & !set("SigBlk:") != 0
    }

    /// The device number of its controlling terminal, or zero.
    pub(super) fn terminal(self) -> u64 {
        let status = fs::read_to_string(self.entry("stat")).unwrap_or_default();
        status
            .rsplit(')')
            .next()
            .and_then(|fields| fields.split_whitespace().nth(4)?.parse().ok())
            .unwrap_or(0)
    }

    /// The word after `name` in one of its files.
    pub(super) fn field(self, file: &str, name: &str) -> Option<String> {
        let text = fs::read(self.entry(file)).ok()?;
        String::from_utf8_lossy(&text)
            .lines()
            .find_map(|line| Some(line.strip_prefix(name)?.split_whitespace().next()?.to_owned()))
    }

    pub(super) fn argv(self) -> Option<Vec<OsString>> {
        let bytes = fs::read(self.entry("cmdline")).ok()?;
        Some(
            bytes
                .strip_suffix(&[0])
                .unwrap_or(&bytes)
                .split(|&byte| byte == 0)
                .map(|word| OsString::from_vec(word.to_vec()))
                .collect(),
        )
    }

    pub(super) fn argv_text(self) -> Vec<String> {
        self.argv()
            .unwrap_or_default()
            .iter()
            .map(|word| word.to_string_lossy().into_owned())
            .collect()
    }

    /// At the exec stop the new program has one thread, which has not run, so this is the truth.
    pub(super) fn started(self) -> Option<StartedProgram> {
        let auxiliary = fs::read(self.entry("auxv")).ok()?;
        let (words, _) = auxiliary.as_chunks::<8>();
        let (pairs, _) = words.as_chunks::<2>();
        let [_, name] =
            pairs.iter().find(|[key, _]| u64::from_ne_bytes(*key) == libc::AT_EXECFN)?;
        let requested = self.read_path(u64::from_ne_bytes(*name)).ok()?;
        let executable = self.entry("exe").read_link().ok()?;
        Some(StartedProgram {
            is_own_executable: std::env::current_exe().is_ok_and(|own| own == executable),
            executable,
            requested_file: self
                .descriptor_path(libc::AT_FDCWD)
                .ok()?
                .join(&requested)
                .canonicalize()
                .ok(),
            requested,
            argv: self.argv()?,
        })
    }
}
