//! `skillcage render`: runs a skill's injections, and prints its body with those and its placeholders filled in.

use skillcage_agents::Asking;
use skillcage_engine::{Action, Launcher, Owner, Subject};

use crate::args::Render;
use crate::status::{FINE, Failure};
use crate::terminal;

pub fn run(launcher: Launcher, args: &Render) -> Result<u8, Failure> {
    let engine = args.policy.engine(launcher)?.asking(terminal::person());
    let (skill, arguments) = (engine.load(&args.skill)?, args.arguments.parse());
    let plan = super::plan(&engine, Subject::of(&skill, Action::Injections(&arguments)))?;
    let asking = Asking::new(&engine, Owner::Skill(&skill));
    let (rendered, interrupted) =
        super::interruptibly(&engine, engine.render_planned(&skill, &arguments, &plan))?;
    if let Some(status) = interrupted {
        return Ok(status);
    }
    let rendered = rendered?;
    terminal::print_untrusted(&rendered.text)?;
    rendered.outcomes.iter().for_each(super::report_written);
    rendered.outcomes.iter().try_for_each(|outcome| asking.remember(&outcome.granted_always))?;
    Ok(FINE)
}
