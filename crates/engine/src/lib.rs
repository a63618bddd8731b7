//! Renders and runs Agent Skills under policy, confined. This is the library behind the
//! `skillcage` command; `examples/embed.rs` is a whole program that uses it.
//!
//! ```no_run
//! use skillcage_engine::{Arguments, Engine, Overrides, Places};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // First of all: the sandbox's supervisor is this same executable, started again.
//!     let launcher = skillcage_engine::init();
//!
//!     let engine = Engine::new(launcher, Places::current()?, &Overrides::default())?;
//!     let skill = engine.load("summarize-changes")?;
//!     let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
//!     let rendered = runtime.block_on(engine.render(&skill, &Arguments::default()))?;
//!     print!("{}", rendered.text);
//!     Ok(())
//! }
//! ```
#![forbid(unsafe_code)]

mod approvals;
mod audit;
mod compiler;
mod confinement;
mod error;
mod exec;
mod helpers;
mod network;
mod notes;
mod output;
mod plan;
mod portable;
mod render;
mod run;
mod stored;
mod tool_calls;
mod trial;
mod trust;
mod validators;

pub use approvals::{LOCK_FILE, Lock, Pin, Standing, bundle_name, pinned_contents};
pub use audit::{AuditLog, ChainFault};
pub use error::Error;
pub use exec::{ScriptCall, Streams};
pub use output::{Masker, mask, printable};
pub use plan::{Plan, PlannedLine};
pub use render::{DISABLED_PLACEHOLDER, Rendered, defuse_mentions};
pub use run::Outcome;
pub use skillcage_policy::{self as policy, Overrides};
pub use skillcage_sandbox::{self as sandbox, Launcher};
pub use skillcage_skill::{self as skill, Arguments, Places, Skill};
pub use stored::{Versioned, replace_file, timestamp};
pub use tool_calls::ToolRuling;
pub use trust::Trust;
pub use validators::{BUILT_IN_VALIDATORS, Severity, ValidatorFinding, Validators};

use std::path::PathBuf;
use std::sync::OnceLock;

use skillcage_policy::{Policy, RunTimeRules, Source};
use skillcage_skill::InputError;
use skillcage_wasm::{Runtime, WasmError};

/// Call this first in `main`. The sandbox starts this executable again, as its supervisor or to
/// compile or run a WASM helper, and there it does not return.
pub fn init() -> Launcher {
    compiler::run_if_asked();
    helpers::run_if_asked();
    Launcher::install::<RunTimeRules>()
}

/// The policy of one place, ready to judge and run skills there.
pub struct Engine {
    /// Where it runs.
    pub places: Places,
    /// All layers.
    pub policy: Policy,
    launcher: Launcher,
    executable: Option<PathBuf>,
    cache_dir: Option<PathBuf>,
    session_id: String,
    is_trial: bool,
    defuses_mentions: bool,
    pins: OnceLock<Result<Vec<(Source, Pin)>, InputError>>,
    wasm: OnceLock<Result<Runtime, WasmError>>,
    validators: OnceLock<Result<Validators, (String, WasmError)>>,
}

impl Engine {
    /// Reads the policy.
    pub fn new(launcher: Launcher, places: Places, overrides: &Overrides) -> Result<Self, Error> {
        let mut trusted = Trust::project_files(&places)?;
        if !trusted.is_empty() {
            let trust = Trust::read(&places)?;
            trusted.retain(|file| trust.covers(file));
        }
        let policy = Policy::load(&places, overrides, trusted)?;
        Ok(Self::with_policy(launcher, places, policy))
    }

    /// Takes a policy that is already read.
    pub fn with_policy(launcher: Launcher, places: Places, policy: Policy) -> Self {
        let session_id = confinement::session_id(&places);
        Self {
            executable: std::env::current_exe().ok(),
            cache_dir: confinement::trusted_cache(&places),
            places,
            policy,
            launcher,
            session_id,
            is_trial: false,
            defuses_mentions: false,
            pins: OnceLock::new(),
            wasm: OnceLock::new(),
            validators: OnceLock::new(),
        }
    }

    /// One for trying skills out in `places`: it keeps the denials, drops the grants, and records reads.
    pub fn for_trial(&self, places: Places) -> Result<Self, Error> {
        let policy = self.policy.without_grants(&places)?;
        Ok(Self {
            is_trial: true,
            pins: OnceLock::from(Ok(Vec::new())),
            ..Self::with_policy(self.launcher, places, policy)
        })
    }

    /// For a client that attaches the file at each `@path`, and runs by itself what is not confined.
    /// A command's output then cannot name a file, and no bundled script is left to the client.
    #[must_use]
    pub fn for_client(mut self) -> Self {
        self.policy.covers_all_bundled_scripts = true;
        Self { defuses_mentions: true, ..self }
    }

    /// Reads the skill with this path or name.
    pub fn load(&self, skill: &str) -> Result<Skill, Error> {
        Ok(skillcage_skill::resolve(skill, &self.places)?)
    }
}
