//! A bash that runs one command at a time, so that a history decides how calls interleave.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use crate::harness::Ran;

pub struct Shell {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Shell {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        Self { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    /// Starts a command, and does not wait for it.
    pub fn send(&mut self, command: &str) {
        let line = format!("{{ {command}; }} </dev/null 2>/dev/null; echo \"status $?\"\n");
        let _ = self.child.stdin.as_ref().unwrap().write_all(line.as_bytes());
    }

    /// Gives whether it succeeded, and its output. `None` if the shell has gone.
    pub fn run(&mut self, command: &str) -> Option<(bool, String)> {
        self.send(command);
        let mut output = String::new();
        for line in (&mut self.output).lines().map_while(Result::ok) {
            match line.strip_prefix("status ") {
                Some(status) => return Some((status == "0", output)),
                None => output += &(line + "\n"),
            }
        }
        None
    }

    pub fn end(self) -> Ran {
        self.child.wait_with_output().unwrap().into()
    }

    pub fn kill(mut self) {
        self.child.kill().and(self.child.wait()).unwrap();
    }
}
