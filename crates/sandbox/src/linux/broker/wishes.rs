//! What an agent's shell may get if the caller agrees: a local port, a socket or a `.env` file.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;

use super::super::channel;
use super::super::session::GatewayMessage;
use super::super::task::Task;
use super::request::{Answered, Request};
use crate::job::Wish;

/// The caller's answer.
pub(super) enum Verdict {
    Refused,
    /// With the file or connection, if the wish is for one.
    Granted(Option<OwnedFd>),
}

impl Request<'_> {
    /// The caller may wait for a person, so `then` answers the job on a thread of its own.
    pub(super) fn ask_caller(
        &self,
        wish: Wish,
        then: impl FnOnce(&Request<'_>, Verdict) -> Answered + Send + 'static,
    ) -> Answered {
        if !self.sandbox.spec.is_agents_shell {
            return then(self, Verdict::Refused);
        }
        let (near, far) = channel::packet_pair()?;
        let program = self.task.argv_text().into_iter().next().unwrap_or_default();
        let program = program.rsplit('/').next().unwrap_or_default().chars().take(255).collect();
        self.tell_caller(&GatewayMessage::Wish { wish, program }, far.as_fd())?;
        let (broker, call) = (Arc::clone(self.broker), *self.call);
        let answer = move || {
            let verdict = match channel::receive(&near, &mut [0]) {
                Ok((1, mut descriptors)) => Verdict::Granted(descriptors.pop()),
                _ => Verdict::Refused,
            };
            let (broker, sandbox, task) = (&broker, &*broker.sandbox, Task(call.task));
            let request = Request { broker, sandbox, call: &call, task };
            request.answer(then(&request, verdict));
        };
        std::thread::Builder::new().spawn(answer).map_err(|_| Errno::AGAIN)?;
        Ok(super::super::listener::Answer::Later)
    }
}
