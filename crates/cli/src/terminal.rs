//! Writing to stdout and stderr. Text from a skill never gets to steer a terminal.

use std::io::{self, IsTerminal, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};

use annotate_snippets::Renderer;
use serde::Serialize;
use skillcage_engine::{Answer, Person, Question, printable};
use tokio::io::AsyncWrite;

/// With fewer steps the work is over before a bar could be read.
const PROGRESS_FROM: usize = 500;
const PROGRESS_WIDTH: usize = 30;
const LAYOUT: &[char] = &['\n', '\t'];

pub fn stdout_style() -> Renderer {
    style(&io::stdout())
}

pub fn stderr_style() -> Renderer {
    style(&io::stderr())
}

pub fn has_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none()
}

fn style(stream: &impl IsTerminal) -> Renderer {
    if has_colour(stream) { Renderer::styled() } else { Renderer::plain() }
}

/// One line of a report.
pub fn line(text: &str) -> String {
    printable(text, &[])
}

/// Prints what is ready to print. A reader that has seen enough, as `head` has, is no error.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot write to stdout: {error}"))
        }),
    }
}

/// Prints a skill's own text: byte for byte, unless a terminal would act on it.
pub fn print_untrusted(text: &str) -> io::Result<()> {
    if io::stdout().is_terminal() {
        print(&printable(&text.replace("\r\n", "\n"), LAYOUT))
    } else {
        print(text)
    }
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}

/// Prints what is ready to print, to stderr. There is nowhere to report a failure of that.
pub fn diagnostic(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Asks at a terminal. Anywhere else, only `--yes` is a yes.
pub fn confirm(question: &str, consent: Consent) -> io::Result<bool> {
    if consent.yes {
        diagnostic(&format!("{}: yes", line(question)));
        return Ok(true);
    } else if !io::stdin().is_terminal() {
        return Err(io::Error::other("there is no terminal to ask at; give --yes to go ahead"));
    }
    write!(io::stderr(), "{}? [y/N] ", line(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let agrees = matches!(answer.trim().to_lowercase().as_str(), "y" | "yes");
    (!agrees).then(|| diagnostic("nothing was changed"));
    Ok(agrees)
}

/// `None` if there is no terminal to ask at.
pub fn ask_for_line(question: &str) -> Option<String> {
    person()?;
    write!(io::stderr(), "{question}: ").ok()?;
    io::stdin().lines().next()?.ok()
}

/// Held while a question stands, so that its answer is not given to the command.
pub static TYPING: Mutex<()> = Mutex::new(());

struct AtTerminal;

/// There is one if this process has its terminal to itself.
pub fn person() -> Option<Arc<dyn Person>> {
    // Asked in this order, since a process group outside the PID namespace has no number.
    let is_in_front = rustix::termios::tcgetpgrp(io::stdin())
        .is_ok_and(|group| group == rustix::process::getpgrp());
    (is_in_front && io::stderr().is_terminal()).then(|| Arc::new(AtTerminal) as Arc<dyn Person>)
}

impl Person for AtTerminal {
    fn ask(&self, question: &Question) -> Answer {
        let _typing = TYPING.lock().unwrap_or_else(PoisonError::into_inner);
        // What was typed before the question is no answer to it.
        let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
        let _ = write!(
            io::stderr(),
            "{} [No/once{}] ",
            question.text,
            if question.offers_always { "/always" } else { "" }
        );
        let line = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
        match line.trim().to_lowercase().as_str() {
            "o" | "once" | "y" | "yes" => Answer::Once,
            "a" | "always" => Answer::Always,
            _ => Answer::No,
        }
    }
}

fn overwrite_line(text: &str) {
    let _ = write!(io::stderr(), "\r\x1b[K{text}");
}

pub fn error(message: &str) {
    diagnostic(&format!("error: {}", printable(message, LAYOUT)));
}

pub fn warning(message: &str) {
    diagnostic(&format!("warning: {}", printable(message, LAYOUT)));
}

/// Takes a running command's output.
pub struct OutputStream<W> {
    inner: W,
    is_terminal: bool,
    /// The start of a character that the last write cut in two.
    partial: Vec<u8>,
}

impl<W: Write + IsTerminal> OutputStream<W> {
    pub fn new(inner: W) -> Self {
        Self { is_terminal: inner.is_terminal(), inner, partial: Vec::new() }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if !self.is_terminal {
            return self.inner.write_all(bytes);
        }
        self.partial.extend_from_slice(bytes);
        let cut = self.partial.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
        let whole: Vec<_> = self.partial.drain(..self.partial.len() - cut).collect();
        self.inner.write_all(
            printable(&String::from_utf8_lossy(&whole).replace("\r\n", "\n"), LAYOUT).as_bytes(),
        )
    }
}

/// Blocking is what is wanted: a slow reader holds the command up, as a pipe would.
impl<W: Write + IsTerminal + Unpin> AsyncWrite for OutputStream<W> {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Poll::Ready(self.get_mut().write(bytes).map(|()| bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.get_mut().inner.flush())
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}

pub fn show_progress(done: usize, total: usize) {
    if total >= PROGRESS_FROM
        && (done.is_multiple_of(total / 100) || done == total)
        && io::stderr().is_terminal()
    {
        let bar = "=".repeat(done * PROGRESS_WIDTH / total);
        overwrite_line(&if done == total {
            String::new()
        } else {
            format!("[{bar:PROGRESS_WIDTH$}] {done}/{total}")
        });
    }
}

#[derive(clap::Args, Clone, Copy)]
pub struct Consent {
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
}

/// One line on a terminal while a helper is compiled.
pub fn show_compiling(state: Option<(&str, std::time::Duration)>) {
    if io::stderr().is_terminal() {
        let text = state.map(|(name, so_far)| {
            format!("compiling {}, only this once: {} s", line(name), so_far.as_secs())
        });
        overwrite_line(&text.unwrap_or_default());
    }
}
