//! Who and where a record or an inventory is from.

use serde::Serialize;
use skillcage_base::Places;

/// The machine, account and version, which are the same for all that one process writes.
#[derive(Clone, Debug, Serialize)]
pub struct Origin {
    /// The host's name.
    pub machine: String,
    /// The account's name.
    pub user: String,
    /// The account's number.
    pub uid: u32,
    /// This program's version.
    pub skillcage: &'static str,
}

impl Origin {
    /// The origin of this process.
    pub fn current(places: &Places) -> Self {
        let uid = rustix::process::getuid().as_raw();
        let (accounts, number) =
            (std::fs::read_to_string("/etc/passwd").unwrap_or_default(), uid.to_string());
        let listed = accounts.lines().find(|line| line.split(':').nth(2) == Some(&number));
        // An account from a directory service is not in that file.
        let name = listed
            .and_then(|line| line.split(':').next())
            .or(places.env.get("USER").map(String::as_str));
        Self {
            machine: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            user: name.unwrap_or(&number).to_owned(),
            uid,
            skillcage: env!("CARGO_PKG_VERSION"),
        }
    }
}
