//! All that differs between processors.

#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "x86_64")]
pub(super) use x86_64::{ALLOWED, AUDIT_ARCH, BROKERED, decode, restart_if_interrupted};
