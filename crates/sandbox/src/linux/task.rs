//! Looks into one thread of a job, through its memory and `/proc`.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use rustix::io::Errno;

use super::checked;
use crate::job::Started;

const PAGE_BYTES: u64 = 4096;
const USUAL_PATH_BYTES: u64 = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Task(pub i32);

impl Task {
    pub(super) fn read(self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
        // SAFETY: `local` describes `buffer`, which is ours to write. The kernel checks `remote`.
        let read =
            checked(unsafe { libc::process_vm_readv(self.0, &local, 1, &remote, 1, 0) } as i64)?;
        if read as usize == buffer.len() { Ok(()) } else { Err(Errno::FAULT) }
    }

    /// A C string. No read crosses a page, since the next one may not be mapped.
    pub(super) fn read_path(self, mut address: u64) -> Result<PathBuf, Errno> {
        let mut bytes = Vec::new();
        while bytes.len() < libc::PATH_MAX as usize {
            let start = bytes.len();
            let length = (PAGE_BYTES - address % PAGE_BYTES).min(USUAL_PATH_BYTES);
            bytes.resize(start + length as usize, 0);
            self.read(address, &mut bytes[start..])?;
            if let Some(end) = bytes[start..].iter().position(|&byte| byte == 0) {
                bytes.truncate(start + end);
                return Ok(OsString::from_vec(bytes).into());
            }
            address += length;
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

    pub(super) fn descriptor_flags(self, descriptor: i32) -> Option<i32> {
        i32::from_str_radix(&self.field(&format!("fdinfo/{descriptor}"), "flags:")?, 8).ok()
    }

    pub(super) fn umask(self) -> u32 {
        self.field("status", "Umask:")
            .and_then(|mask| u32::from_str_radix(&mask, 8).ok())
            .unwrap_or(0o077)
    }

    pub(super) fn process(self) -> i32 {
        self.field("status", "Tgid:").and_then(|id| id.parse().ok()).unwrap_or(self.0)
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
    pub(super) fn started(self) -> Option<Started> {
        let auxiliary = fs::read(self.entry("auxv")).ok()?;
        let (words, _) = auxiliary.as_chunks::<8>();
        let file_name =
            words.chunks_exact(2).find(|pair| u64::from_ne_bytes(pair[0]) == libc::AT_EXECFN)?;
        Some(Started {
            executable: self.entry("exe").read_link().ok()?,
            requested: self.read_path(u64::from_ne_bytes(file_name[1])).ok()?,
            cwd: self.descriptor_path(libc::AT_FDCWD).ok()?,
            argv: self.argv()?,
        })
    }
}
