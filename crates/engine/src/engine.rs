//! A planner that can also run what it permits.

use std::ops::Deref;
use std::sync::Arc;

use skillcage_base::Places;
use skillcage_policy::{Overrides, ProgramRules, Request};
use skillcage_proxy::StandIn;
use skillcage_sandbox::Launcher;

use crate::error::Error;
use crate::planner::Planner;
use crate::policy_files::read_policy;
use crate::questions::Person;
use crate::{audit, compiler, helpers, pages, signing};

/// Call this first in `main`. The sandbox starts this executable again, as its supervisor or to
/// compile or run a WASM helper, and there it does not return.
pub fn init() -> Launcher {
    audit::export::run_if_asked();
    compiler::run_if_asked();
    helpers::run_if_asked();
    signing::run_if_asked();
    pages::run_if_asked();
    Launcher::install::<ProgramRules>()
}

/// Judges and runs skills in one place. All of its [`Planner`] can be used through it.
pub struct Engine {
    planner: Planner,
    pub(crate) launcher: Launcher,
    pub(crate) defuses_mentions: bool,
    pub(crate) advises_approvals: bool,
    pub(crate) clients_timeout: Option<std::time::Duration>,
    pub(crate) is_interrupted: tokio::sync::watch::Sender<bool>,
    pub(crate) progress: fn(usize, usize),
}

impl Engine {
    /// Has `progress` told while a helper is compiled.
    #[must_use]
    pub fn with_compile_progress(mut self, progress: crate::wasm::CompileProgress) -> Self {
        self.planner.wasm.progress = progress;
        self
    }

    /// Reads the policy.
    pub fn new(launcher: Launcher, places: Places, overrides: &Overrides) -> Result<Self, Error> {
        let policy = read_policy(&places, overrides)?;
        Ok(Self::with_planner(launcher, Planner::new(places, policy)))
    }

    /// Takes a policy that is already read.
    pub fn with_planner(launcher: Launcher, planner: Planner) -> Self {
        Self {
            planner,
            launcher,
            defuses_mentions: false,
            advises_approvals: false,
            clients_timeout: None,
            is_interrupted: Default::default(),
            progress: |_, _| {},
        }
    }

    /// One for trying skills out in `places`: it keeps the denials, grants only `decoys`, and has no real network.
    pub fn for_trial(
        &self,
        places: Places,
        decoys: &Request,
        stand_in: Arc<dyn StandIn>,
    ) -> Result<Self, Error> {
        Ok(Self::with_planner(self.launcher, self.planner.for_trial(places, decoys, stand_in)?))
    }

    /// `progress` hears how many of how many paths of a change are applied.
    #[must_use]
    pub fn with_progress(self, progress: fn(usize, usize)) -> Self {
        Self { progress, ..self }
    }

    /// Has `person` asked about hosts that are not granted, while the command waits.
    #[must_use]
    pub fn asking(mut self, person: Option<Arc<dyn Person>>) -> Self {
        self.planner.person = person;
        self
    }

    /// Has `print` given the notes that would come too late at a command's end, such as those on a server.
    #[must_use]
    pub fn printing_notes(mut self, print: fn(&str)) -> Self {
        self.planner.print_note = Some(print);
        self
    }

    /// Makes notes name the `skillcage approve` command, for readers who cannot add a flag.
    #[must_use]
    pub fn advising_approvals(self) -> Self {
        Self { advises_approvals: true, ..self }
    }

    /// Ends an unconfined command after this time, for a client that leaves that to skillcage. In report mode no policy does it.
    #[must_use]
    pub fn with_clients_timeout(self, timeout: std::time::Duration) -> Self {
        Self { clients_timeout: Some(timeout), ..self }
    }

    /// Asks every running command to stop. Each gets a moment to clean up, and its changes are held.
    pub fn interrupt(&self) {
        self.is_interrupted.send_replace(true);
    }

    /// Runs `work`, and interrupts it when `stop` completes.
    pub async fn until<T>(
        &self,
        stop: impl Future<Output = ()>,
        work: impl Future<Output = T>,
    ) -> T {
        let mut work = std::pin::pin!(work);
        tokio::select! {
            biased;
            () = stop => { self.interrupt(); work.await }
            result = &mut work => result,
        }
    }

    /// Keeps a command's output from naming a file as `@path`, for a client that would attach each such file.
    #[must_use]
    pub fn defusing_mentions(self) -> Self {
        Self { defuses_mentions: true, ..self }
    }
}

impl Deref for Engine {
    type Target = Planner;

    fn deref(&self) -> &Planner {
        &self.planner
    }
}
