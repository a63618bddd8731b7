//! `skillcage render`.

use skillcage_engine::Launcher;

use crate::args::Render;
use crate::status::{FINE, Failure};
use crate::terminal;

pub fn run(launcher: Launcher, args: &Render) -> Result<u8, Failure> {
    let engine = args.policy.engine(launcher)?;
    let skill = super::load(&engine, &args.skill)?;
    let rendered = super::block_on(engine.render(&skill, &args.arguments.parse()))??;
    terminal::print_untrusted(&rendered.text)?;
    rendered.outcomes.iter().for_each(super::report_written);
    Ok(FINE)
}
