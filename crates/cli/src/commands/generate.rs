//! `skillcage generate`: writes shell completions or man pages.

use clap::CommandFactory;

use crate::args::{Cli, Generate};
use crate::status::{FINE, Failure};
use crate::terminal;

pub fn run(args: &Generate) -> Result<u8, Failure> {
    match args {
        Generate::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "skillcage", &mut script);
            terminal::print(&String::from_utf8_lossy(&script))?;
        }
        Generate::Man { dir } => {
            std::fs::create_dir_all(dir)?;
            clap_mangen::generate_to(Cli::command(), dir)?;
        }
    }
    Ok(FINE)
}
