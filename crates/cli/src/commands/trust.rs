//! `skillcage trust`: records the user's consent that this project's grants, approvals and validators count.

use serde_json::Value;
use skillcage_engine::skill::{InputError, SourceFile};
use skillcage_engine::{
    Engine, Event, LOCK_FILE, Launcher, Lock, Overrides, Places, Trust, Versioned, mask,
};

use crate::args::TrustArgs;
use crate::status::{FAILED, FINE, Failure};
use crate::terminal;

pub fn run(launcher: Launcher, args: &TrustArgs) -> Result<u8, Failure> {
    let places = Places::current()?;
    if args.revoke {
        Trust::revoke(&places)?;
        Engine::new(launcher, places.clone(), &Overrides::default())?
            .record([Event::TrustRevocation { project: &places.project }])?;
        terminal::diagnostic("this project's grants no longer count");
        return Ok(FINE);
    }
    let engine = Engine::new(launcher, places, &Overrides::default())?;
    let trust = Trust::read(&engine.places)?;
    let mut files = Trust::project_files(&engine.places)?;
    files.retain(|file| !trust.covers(file));
    if files.is_empty() {
        terminal::diagnostic("this project has nothing new to trust");
        return Ok(FINE);
    }
    for file in &files {
        let lines: String = grants_in(file, &trust)?
            .iter()
            .map(|line| format!("    {}\n", terminal::line(&mask(line))))
            .collect();
        terminal::print(&format!(
            "{}\n{lines}\n",
            terminal::line(&file.path().display().to_string())
        ))?;
    }
    if !terminal::confirm(
        "Let these grants and validators count, until the files change",
        args.consent,
    )? {
        return Ok(FAILED);
    }
    engine.record([Event::Trust { files: files.iter().map(SourceFile::path).collect() }])?;
    Trust::accept(&engine.places, &files)?;
    terminal::diagnostic("trusted");
    Ok(FINE)
}

fn grants_in(file: &SourceFile, trust: &Trust) -> Result<Vec<String>, InputError> {
    if file.path().ends_with(LOCK_FILE) {
        return Ok(Lock::from_file(file)?
            .approvals
            .iter()
            .filter(|pin| !trust.covers_approval(file.path(), pin))
            .map(|pin| {
                format!(
                    "{} approves {} ({}) with {}{}",
                    pin.approved_by.as_deref().unwrap_or("someone"),
                    pin.name,
                    pin.source,
                    pin.grants,
                    if pin.unconfined { ", and UNCONFINED parts" } else { "" }
                )
            })
            .collect());
    } else if file.path().ends_with(".skillcage.yaml") {
        return Ok(file.text().lines().map(str::to_owned).collect());
    }
    let settings: Value = file.json().unwrap_or_default();
    let allowed = settings["permissions"]["allow"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .filter(|rule| rule.trim().starts_with("Bash"));
    let visible = ["skillOverrides", "enabledPlugins"]
        .into_iter()
        .filter_map(|key| Some(format!("sets {key} to {}", settings.get(key)?)));
    Ok(allowed.map(|rule| format!("allows {rule}")).chain(visible).collect())
}
