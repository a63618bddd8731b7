//! The made-up addresses under which a job reaches the hosts that it is granted.

use std::fs::File;
use std::io::Write;
use std::net::{IpAddr, Ipv4Addr};

use skillcage_grants::HostRules;

/// 198.18.0.0/15 is set aside for benchmarks, and is routed nowhere.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 0, 1).to_bits();
pub(super) const HOSTS_FILE: &str = "/etc/hosts";
const MAX_NAMES: usize = 4096;

/// The granted names that a sandbox's jobs have looked up.
#[derive(Default)]
pub(super) struct Names {
    known: Vec<String>,
    /// The file that is mounted on `/etc/hosts`, if one is. musl finds names only there.
    pub mirror: Option<File>,
}

impl Names {
    /// The address for a name, which is given one if it has none.
    pub(super) fn learn(&mut self, name: &str) -> Option<Ipv4Addr> {
        let index = self.known.iter().position(|known| known == name).unwrap_or(self.known.len());
        let address = Ipv4Addr::from_bits(
            FIRST_ADDRESS + u32::try_from(index).ok().filter(|_| index < MAX_NAMES)?,
        );
        if index == self.known.len() {
            self.known.push(name.to_owned());
            if let Some(file) = &mut self.mirror {
                let _ = file.write_all(format!("{address} {name}\n").as_bytes());
            }
        }
        Some(address)
    }

    pub(super) fn name_of(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        self.known.get(address.to_bits().checked_sub(FIRST_ADDRESS)? as usize).cloned()
    }

    /// `/etc/hosts`, with each granted name that is known so far.
    pub(super) fn hosts_file(&mut self, hosts: &HostRules) -> String {
        let real = std::fs::read_to_string(HOSTS_FILE).unwrap_or_default();
        let listed: Vec<_> = real.lines().flat_map(words_of).collect();
        for name in hosts.exact_names().filter(|name| !listed.contains(name)) {
            self.learn(name);
        }
        let addresses = (FIRST_ADDRESS..).map(Ipv4Addr::from_bits);
        let lines =
            self.known.iter().zip(addresses).map(|(name, address)| format!("{address} {name}\n"));
        format!("{real}\n{}", String::from_iter(lines))
    }
}

fn words_of(line: &str) -> std::str::SplitWhitespace<'_> {
    line.split('#').next().unwrap_or_default().split_whitespace()
}

/// Resolvers read this file themselves, and ask no server for the names in it.
pub(super) fn names_in_hosts_file(address: IpAddr) -> Vec<String> {
    let hosts = std::fs::read_to_string(HOSTS_FILE).unwrap_or_default();
    let of_address = |mut words: std::str::SplitWhitespace<'_>| {
        (words.next()?.parse() == Ok(address))
            .then(|| Vec::from_iter(words.map(str::to_ascii_lowercase)))
    };
    hosts.lines().map(words_of).filter_map(of_address).flatten().collect()
}
