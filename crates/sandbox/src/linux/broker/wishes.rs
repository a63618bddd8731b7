//! What a job may get if the caller agrees: a local port, a socket, a `.env` file or one of the caller's services.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use rustix::io::Errno;

use super::super::channel;
use super::super::channel::GatewayMessage;
use super::super::listener::SyscallResult;
use super::super::task::Task;
use super::request::{Answered, BrokeredCall};
use crate::job::Wish;

impl BrokeredCall<'_> {
    /// `then` gets the file or connection, if the caller grants it. The caller may wait for a person.
    pub(super) fn ask_caller(
        &self,
        wish: Wish,
        then: impl FnOnce(&BrokeredCall<'_>, Option<OwnedFd>) -> Answered + Send + 'static,
    ) -> Answered {
        if matches!(wish, Wish::Secret(_) | Wish::Socket(_)) && !self.sandbox.spec.is_agents_shell {
            return then(self, None);
        }
        let (near, far) = channel::packet_pair()?;
        let program = self.task.argv_text().into_iter().next().unwrap_or_default();
        let program = program.rsplit('/').next().unwrap_or_default().chars().take(255).collect();
        self.tell_caller(&GatewayMessage::Wish { wish, program }, far.as_fd())?;
        self.on_own_thread(move |request| {
            let granted = channel::receive(&near, &mut [0]).ok();
            then(request, granted.and_then(|(_, mut descriptors)| descriptors.pop()))
        })
    }

    /// Works out an answer that may take long on a new thread, since the job's other calls must go on meanwhile.
    pub(super) fn on_own_thread(
        &self,
        work: impl FnOnce(&BrokeredCall<'_>) -> Answered + Send + 'static,
    ) -> Answered {
        let (broker, call) = (Arc::clone(self.broker), *self.call);
        let answer = move || {
            let (broker, sandbox, task) = (&broker, &*broker.sandbox, Task(call.task));
            let request = BrokeredCall { broker, sandbox, call: &call, task };
            request.answer(work(&request));
        };
        std::thread::Builder::new().spawn(answer).map_err(|_| Errno::AGAIN)?;
        Ok(SyscallResult::Later)
    }
}
