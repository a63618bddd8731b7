//! Renders a skill from inside another program, with a shorter timeout than the default.
//!
//! `cargo run -p skillcage-engine --example embed -- examples/summarize-changes`

use skillcage_engine::{Arguments, Engine, Overrides, Places};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Before anything else, since the sandbox's supervisor is this executable started again.
    let launcher = skillcage_engine::init();

    let mut words = std::env::args().skip(1);
    let name = words.next().ok_or("usage: embed SKILL [ARG…]")?;
    let arguments = Arguments::from_words(words.collect());

    let overrides = Overrides { timeout_seconds: Some(10.0), ..Overrides::default() };
    let engine = Engine::new(launcher, Places::current()?, &overrides)?;
    let skill = engine.load(&name)?;

    // A plan runs nothing, so it can be shown to a person first.
    for verdict in engine
        .plan_render(&skill, &arguments)?
        .lines
        .iter()
        .flat_map(|line| &line.decision.verdicts)
    {
        eprintln!("{:?}: {:?}", verdict.command, verdict.ruling);
    }

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    print!("{}", runtime.block_on(engine.render(&skill, &arguments))?.text);
    Ok(())
}
