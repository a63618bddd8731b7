//! Plays seeded random histories of calls, the user, kills and a full disk, and checks each step.
//!
//! `SIMULATION_HISTORIES=5000` makes it the long run, and `SIMULATION_FIRST` sets the first seed.

mod history;
mod observing;
mod shell;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;

use self::history::History;
use crate::harness::{Setting, World, is_root};

/// Set in the run that has a small file system of its own, which it can fill.
const DISK_VARIABLE: &str = "SIMULATION_DISK";
const ON_OWN_DISK: &str =
    r#"mount -t tmpfs -o size=8m,mode=755 none "$SIMULATION_DISK" && exec "$0" "$@""#;

fn number(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn random_histories_lose_nothing() {
    match std::env::var(DISK_VARIABLE) {
        Ok(disk) => play(Path::new(&disk)),
        Err(_) => start_on_own_disk(),
    }
}

fn start_on_own_disk() {
    let scratch = tempfile::tempdir_in("/var/tmp").unwrap();
    let built =
        std::env::var("SIMULATION_BINARY").unwrap_or(env!("CARGO_BIN_EXE_skillcage").into());
    let prepare =
        r#"chmod 755 . && mkdir disk && { ln "$0" skillcage 2>/dev/null || cp "$0" skillcage; }"#;
    assert!(
        Command::new("sh")
            .args(["-c", prepare, &built])
            .current_dir(&scratch)
            .status()
            .unwrap()
            .success()
    );
    let played = Command::new("unshare")
        .args([if is_root() { "-m" } else { "-Urm" }, "sh", "-c", ON_OWN_DISK])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "simulation::random_histories_lose_nothing", "--nocapture"])
        .env(DISK_VARIABLE, scratch.path().join("disk"))
        .env("SIMULATION_HAS_OTHER_USERS", if is_root() { "1" } else { "0" })
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&[played.stdout, played.stderr].concat()).into_owned();
    println!("{said}");
    assert!(played.status.success() && said.contains("histories played"));
}

fn play(disk: &Path) {
    let all =
        [Setting::Plain, Setting::Brokered, Setting::OrdinaryUser, Setting::BrokeredOrdinaryUser];
    let settings = if number("SIMULATION_HAS_OTHER_USERS", 0) == 1 { &all[..] } else { &all[..2] };
    let (first, count) = (number("SIMULATION_FIRST", 0), number("SIMULATION_HISTORIES", 24));
    let (mut steps, mut failed) = (0, Vec::new());
    for seed in first..first + count {
        let mut world =
            World::in_dir(disk.to_str().unwrap(), settings[seed as usize % settings.len()]);
        world.shared_binary = Some(disk.with_file_name("skillcage"));
        // A long run is worth more if it names every history that fails.
        match catch_unwind(AssertUnwindSafe(|| History::new(&world, seed, disk).play())) {
            Ok(count) => steps += count,
            Err(_) => failed.push(seed),
        }
    }
    assert!(failed.is_empty(), "these of {count} histories have failed: {failed:?}");
    println!("{count} histories played, with {steps} steps");
}
