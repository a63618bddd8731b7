//! Systems without the sandbox. Nothing native runs there.

use std::path::Path;

use serde::Serialize;
use skillcage_grants::{ProgramGuard, SandboxSpec};

use crate::job::{
    Built, Capability, Contact, Job, JobReport, OpenWish, SandboxError, Server, Service, Setup,
    Stdio, Use,
};

const CAUSE: &str = "native commands need Linux on x86-64 or arm64";

/// Stands where a supported system starts supervisors.
#[derive(Clone, Copy, Debug)]
pub struct Launcher(());

impl Launcher {
    /// Does nothing here.
    pub fn install<G: ProgramGuard>() -> Self {
        Self(())
    }

    /// Changes nothing here.
    pub fn prefork(self, _: bool) -> Prefork {
        Prefork(())
    }

    /// Always fails here.
    pub fn open(
        self,
        _: &SandboxSpec,
        _: &impl Serialize,
        _: &Setup,
    ) -> Result<(Session, Built), SandboxError> {
        Err(SandboxError::Unavailable(CAUSE.into()))
    }
}

/// Cannot exist here.
#[derive(Debug)]
pub enum Session {}

impl Session {
    /// Cannot be called.
    pub async fn run(
        &self,
        _: &Job,
        _: Stdio,
        _: impl Future<Output = ()>,
        _: tokio::sync::watch::Receiver<bool>,
        _: Option<std::sync::Arc<dyn skillcage_files::RealFiles>>,
        _: impl FnMut(Contact),
    ) -> Result<JobReport, SandboxError> {
        match *self {}
    }
}

/// Cannot run here.
#[derive(Debug, Default)]
pub struct UnconfinedJob(());

impl UnconfinedJob {
    /// Always fails here.
    pub fn run(
        &self,
        _: &Job,
        _: Stdio,
        _: impl FnMut(Use, &dyn Fn() -> Vec<String>),
    ) -> Result<JobReport, SandboxError> {
        Err(SandboxError::Unavailable(CAUSE.into()))
    }

    /// Does nothing here.
    pub fn kill(&self) {}
}

/// Does nothing here.
pub fn confine_to_computing() -> std::io::Result<()> {
    Ok(())
}

/// Never, here.
pub fn is_confined() -> bool {
    false
}

/// Says why nothing native runs.
pub fn probe(_: Option<&Path>, _: Option<u32>) -> Vec<Capability> {
    vec![Capability {
        name: "system",
        found: CAUSE.into(),
        remedy: Some("run skillcage in a Linux virtual machine or container"),
    }]
}

/// Says why there is none.
pub fn probe_private_view(_: Option<&Path>) -> Result<(), String> {
    Err(CAUSE.into())
}

/// Holds nothing here.
#[derive(Debug)]
pub struct Prefork(());

impl Server {
    /// Cannot be called.
    pub fn publish(&self, _: std::os::fd::OwnedFd) -> std::io::Result<()> {
        self.channel.try_clone().map(drop)
    }
}

impl Service {
    /// Always fails here.
    pub fn connect(self) -> std::io::Result<std::os::unix::net::UnixStream> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

impl OpenWish {
    /// Cannot be called.
    pub fn grant(self, _: &std::os::fd::OwnedFd) -> std::io::Result<()> {
        drop(self.channel);
        Ok(())
    }
}

/// Always fails here.
pub fn parents_error_output() -> std::io::Result<std::fs::File> {
    Err(std::io::ErrorKind::Unsupported.into())
}
