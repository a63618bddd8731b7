//! `skillcage install`.

use skillcage_agents::block_on;
use skillcage_agents::claude_code::install::{
    Change, Installation, ShellOff, check_client, check_machine,
};
use skillcage_agents::claude_code::managed;
use skillcage_engine::base::SourceFile;
use skillcage_engine::{Launcher, Places, mask};

use crate::args::{Format, Install};
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

pub fn run(launcher: Launcher, args: &Install) -> Result<u8, Failure> {
    let places = Places::current()?;
    if args.managed {
        return print_managed(&places, args.output.format);
    }
    let installation = Installation::find(&places)?;
    if args.uninstall {
        return uninstall(&installation, args);
    }
    block_on(check_machine(launcher, &places))??;
    check_client(args.client.as_deref())?.inspect(|warning| terminal::warning(warning));
    let changes =
        installation.additions(if args.delegate { ShellOff::Delegate } else { ShellOff::Keep })?;
    if changes.is_empty() {
        terminal::diagnostic("already installed");
        return Ok(FINE);
    }
    show(&installation, &changes)?;
    if !terminal::confirm("Make these changes", args.consent)? {
        return Ok(FAILED);
    }
    installation.install(&changes)?;
    terminal::diagnostic(
        "installed; restart Claude Code, and run `skillcage doctor` in each project",
    );
    Ok(FINE)
}

fn uninstall(installation: &Installation, args: &Install) -> Result<u8, Failure> {
    let Some(changes) = installation.removals()? else {
        terminal::diagnostic("not installed");
        return Ok(FINE);
    };
    show(installation, &changes)?;
    if !terminal::confirm("Uninstall", args.consent)? {
        return Ok(FAILED);
    }
    installation.uninstall(&changes)?;
    terminal::diagnostic("uninstalled");
    Ok(FINE)
}

fn show(installation: &Installation, changes: &[Change]) -> Result<(), Failure> {
    for (path, bytes) in changes {
        let verb = if bytes.is_some() { "write" } else { "remove" };
        terminal::print(&format!("{verb} {}\n", terminal::line(&path.display().to_string())))?;
        if let Some(file) = installation.edited_file(path) {
            let new = SourceFile::from_bytes(path, bytes.as_deref().unwrap_or_default())?;
            let diff = similar::TextDiff::from_lines(file.text(), new.text());
            terminal::print_untrusted(&mask(&diff.unified_diff().context_radius(0).to_string()))?;
        }
    }
    Ok(())
}

fn print_managed(places: &Places, format: Format) -> Result<u8, Failure> {
    let files = managed::files(places)?;
    match format {
        Format::Json => terminal::print_json(&files)?,
        Format::Text => files.iter().try_for_each(|(path, text)| {
            terminal::print(&format!("==> {} <==\n{text}\n", path.display()))
        })?,
    }
    Ok(FINE)
}
