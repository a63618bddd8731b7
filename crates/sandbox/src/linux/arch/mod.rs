//! All that differs between processors.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod processor;

pub(super) use processor::{
    ALLOWED, AUDIT_ARCH, BROKERED, LINK_READS, OLDER_READS, Restarts, decode, repeat_as_execve,
    stack_pointer,
};
