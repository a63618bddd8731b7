//! Answers a job's notified system calls.
//!
//! The broker only adds access, and does so by carrying out the operation itself on its own copy
//! of the arguments. Where it lets the kernel continue, Landlock still decides, and no file's
//! content can be read.

mod copy_on_write;
mod descriptors;
mod dns;
mod entries;
mod job_servers;
mod live;
mod metadata;
mod network;
mod opening;
mod paths;
mod places;
mod processes;
mod request;
mod servers;
mod showing;
mod terminals;
mod tool_caches;
mod unix_sockets;
mod wishes;

use rustix::io::Errno;

use super::arch;
use super::listener::SyscallResult;
use super::syscall::Syscall;
use super::task::Task;
pub(super) use request::Broker;
use request::{Answered, BrokeredCall};
pub(super) use showing::show_earlier_files;

/// Returns when no process of the job is left.
pub(super) fn serve(broker: &std::sync::Arc<Broker>) {
    while let Some(call) = broker.listener.receive() {
        let request =
            BrokeredCall { broker, sandbox: &broker.sandbox, call: &call, task: Task(call.task) };
        let syscall = Syscall::decode(call.number, call.arguments)
            .or_else(|| arch::decode(call.number, call.arguments));
        let answered =
            syscall.map_or(Err(Errno::PERM.into()), |syscall| dispatch(&request, syscall));
        request.answer(answered);
    }
}

fn dispatch(request: &BrokeredCall<'_>, syscall: Syscall) -> Answered {
    match syscall {
        Syscall::Open { path, flags, mode } => request.open(path, flags, mode),
        Syscall::Truncate { path, length } => request.truncate(path, length),
        Syscall::Inspect { path, access } => request.inspect(path, access),
        Syscall::Close { descriptor } => request.close(descriptor),
        Syscall::Execute { path, argv, env } => request.execute(path, argv, env),
        Syscall::MakeDir { path, mode } => request.make_dir(path, mode),
        Syscall::MakeNode { path } => request.make_node(path),
        Syscall::Remove { path, flags } => request.remove(path, flags),
        Syscall::Rename { from, to, flags } => request.rename(from, to, flags),
        Syscall::Link { from, to, last } => request.link(from, to, last),
        Syscall::Symlink { target, path } => request.symlink(target, path),
        Syscall::SetAttribute { path, flags, attribute } => {
            request.set_attribute(path, flags, attribute)
        }
        Syscall::Socket { family, kind, protocol } => request.socket(family, kind, protocol),
        Syscall::SocketPair { family, kind } => request.socket_pair(family, kind),
        Syscall::Connect { socket, address } => request.connect(socket, address),
        Syscall::Bind { socket, address } => request.bind(socket, address),
        Syscall::Listen { socket } => request.listen(socket),
        Syscall::SetUmask => request.set_umask(),
        Syscall::OwnAddress { socket, buffer, length } => {
            request.tell_own_address(socket, buffer, length)
        }
        Syscall::Refused { name, errno } => request.refuse_call(name, errno),
        Syscall::SendTo { data, address } => request.send_to(data, address),
        Syscall::Signal { id } => request.signal(id),
        Syscall::OpenProcess { id } => request.act_on_process(id, SyscallResult::Continue),
        // Nothing has an effect on a zombie.
        Syscall::ChangeProcess { id } => request.act_on_process(id, SyscallResult::Done),
    }
}
