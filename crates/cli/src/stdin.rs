//! Gives a command this process's input through a pipe, and uses up only what the command has read.
//!
//! The input is looked at and not taken. The pipe holds one piece, so it becomes writable just
//! when the command has read that piece.

use std::io::{self, IsTerminal, PipeReader, PipeWriter, Write};
use std::os::fd::AsFd;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{FileType, SeekFrom};
use rustix::io::{Errno, ioctl_fionread, pread, read, retry_on_intr};
use rustix::net::{RecvFlags, recv};

const PIECE_BYTES: usize = 4096;
const TERMINAL_TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Input {
    File,
    Pipe,
    Socket,
    Terminal,
    Device,
}

/// Whether standard input is `/dev/null`.
pub fn is_null() -> bool {
    let device = |status: rustix::fs::Stat| (status.st_mode, status.st_rdev);
    rustix::fs::fstat(io::stdin()).map(device) == rustix::fs::stat("/dev/null").map(device)
}

/// The thread ends when the command's end of the pipe is closed.
pub fn feed() -> io::Result<(PipeReader, JoinHandle<io::Result<()>>)> {
    let (reader, writer) = io::pipe()?;
    #[cfg(target_os = "linux")]
    rustix::pipe::fcntl_setpipe_size(&writer, PIECE_BYTES)?;
    Ok((reader, std::thread::Builder::new().spawn(move || copy(writer))?))
}

fn copy(mut pipe: PipeWriter) -> io::Result<()> {
    let stdin = io::stdin();
    let input = match FileType::from_raw_mode(rustix::fs::fstat(&stdin)?.st_mode) {
        FileType::RegularFile => Input::File,
        FileType::Fifo if cfg!(target_os = "linux") => Input::Pipe,
        FileType::Socket => Input::Socket,
        _ if stdin.is_terminal() => Input::Terminal,
        _ => Input::Device,
    };
    let mut piece = [0; PIECE_BYTES];
    while has_input(&pipe, input)? {
        let length = match input {
            Input::File => pread(&stdin, &mut piece, rustix::fs::tell(&stdin)?)?,
            #[cfg(target_os = "linux")]
            Input::Pipe => {
                rustix::pipe::tee(&stdin, &pipe, PIECE_BYTES, rustix::pipe::SpliceFlags::empty())?
            }
            Input::Socket => recv(&stdin, &mut piece, RecvFlags::PEEK)?.0,
            Input::Terminal => match read_typed(&mut piece)? {
                Some(length) => length,
                None => continue,
            },
            _ => read(&stdin, &mut piece)?,
        };
        if length == 0 {
            break;
        } else if input != Input::Pipe {
            pipe.write_all(&piece[..length])?;
        }
        retry_on_intr(|| poll(&mut [PollFd::new(&pipe, PollFlags::OUT)], None))?;
        let used = length.saturating_sub(ioctl_fionread(&pipe)? as usize);
        match input {
            Input::File => drop(rustix::fs::seek(&stdin, SeekFrom::Current(used as i64))?),
            Input::Pipe | Input::Socket if used > 0 => drop(read(&stdin, &mut piece[..used])?),
            _ => {}
        }
    }
    Ok(())
}

/// `None` if a question has taken the input since it was seen. Waiting for more would take the next answer.
fn read_typed(piece: &mut [u8]) -> Result<Option<usize>, Errno> {
    let Ok(_typing) = crate::terminal::TYPING.try_lock() else { return Ok(None) };
    let stdin = io::stdin();
    let look = || poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&Timespec::default()));
    (retry_on_intr(look)? > 0).then(|| read(&stdin, piece)).transpose()
}

/// Waits for input. `false` means that the command has gone.
fn has_input(pipe: &PipeWriter, input: Input) -> Result<bool, Errno> {
    let stdin = io::stdin();
    loop {
        let mut watched =
            [PollFd::new(pipe, PollFlags::empty()), PollFd::new(&stdin, PollFlags::IN)];
        retry_on_intr(|| poll(&mut watched, None))?;
        let in_background = || {
            rustix::termios::tcgetpgrp(stdin.as_fd())
                .is_ok_and(|group| group != rustix::process::getpgrp())
        };
        if !watched[0].revents().is_empty() {
            return Ok(false);
        // What is typed cannot be looked at, and may be meant for the shell.
        } else if input != Input::Terminal
            || (!in_background()
                && crate::terminal::TYPING.try_lock().is_ok()
                && command_waits_for_input(pipe))
        {
            return Ok(true);
        }
        let _ = poll(&mut watched[..1], Timespec::try_from(TERMINAL_TICK).ok().as_ref());
    }
}

/// Whether this process, or one below it, waits in a call that may read the pipe.
fn command_waits_for_input(pipe: &PipeWriter) -> bool {
    let name = rustix::fs::fstat(pipe)
        .map(|status| format!("pipe:[{}]", status.st_ino))
        .unwrap_or_default();
    let mut pending = vec!["self".to_owned()];
    while let Some(process) = pending.pop() {
        let Ok(threads) = std::fs::read_dir(format!("/proc/{process}/task")) else {
            return process == "self";
        };
        for thread in threads.flatten().map(|entry| entry.path()) {
            let text = |file| std::fs::read_to_string(thread.join(file)).unwrap_or_default();
            let is_pipe = |descriptor: &str| {
                thread
                    .join("fd")
                    .join(descriptor)
                    .read_link()
                    .is_ok_and(|target| target.as_os_str() == name.as_str())
            };
            let first_argument = text("syscall")
                .split(' ')
                .nth(1)
                .and_then(|hex| u32::from_str_radix(hex.trim_start_matches("0x"), 16).ok());
            let waits_in = text("wchan");
            let reads = waits_in.contains("pipe_")
                && first_argument.is_some_and(|descriptor| is_pipe(&descriptor.to_string()));
            let polls = (waits_in.contains("poll") || waits_in.contains("select")) && is_pipe("0");
            // A WASM helper may read it in this very process.
            if reads || polls {
                return true;
            }
            pending.extend(text("children").split_whitespace().map(str::to_owned));
        }
    }
    false
}
