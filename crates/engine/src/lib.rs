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

mod confinement;
mod error;
mod exec;
mod notes;
mod output;
mod plan;
mod render;
mod run;
mod trial;

pub use error::Error;
pub use exec::{ScriptCall, Streams};
pub use output::{Masker, mask, printable};
pub use plan::{Plan, PlannedLine};
pub use render::{DISABLED_PLACEHOLDER, Rendered};
pub use run::Outcome;
pub use skillcage_policy::{self as policy, Overrides};
pub use skillcage_sandbox::{self as sandbox, Launcher};
pub use skillcage_skill::{self as skill, Arguments, Places, Skill};

use skillcage_policy::{Policy, RunTimeRules};

/// Call this first in `main`. In the sandbox's supervisor process it does not return.
pub fn init() -> Launcher {
    Launcher::install::<RunTimeRules>()
}

/// The policy of one place, ready to judge and run skills there.
#[derive(Debug)]
pub struct Engine {
    /// Where it runs.
    pub places: Places,
    /// All layers.
    pub policy: Policy,
    launcher: Launcher,
    session_id: String,
}

impl Engine {
    /// Reads the policy.
    pub fn new(launcher: Launcher, places: Places, overrides: &Overrides) -> Result<Self, Error> {
        let policy = Policy::load(&places, overrides)?;
        Ok(Self { session_id: confinement::session_id(&places), places, policy, launcher })
    }

    /// Reads the skill with this path or name.
    pub fn load(&self, skill: &str) -> Result<Skill, Error> {
        Ok(skillcage_skill::resolve(skill, &self.places)?)
    }
}
