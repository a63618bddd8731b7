//! Which addresses a vendor's installer can have.

use super::mentions::hosts_in;

/// Anyone can publish or receive here without a name, so no vendor does.
const ANONYMOUS_HOSTS: &[&str] = &[
    "0x0.st",
    "bit.ly",
    "cdn.discordapp.com",
    "dpaste.com",
    "duckdns.org",
    "file.io",
    "gist.githubusercontent.com",
    "glot.io",
    "hastebin.com",
    "is.gd",
    "ngrok-free.app",
    "ngrok.io",
    "paste.ee",
    "pastebin.com",
    "rentry.co",
    "t.co",
    "termbin.com",
    "tinyurl.com",
    "transfer.sh",
    "trycloudflare.com",
    "webhook.site",
];

/// The addresses that the makers of common tools document, without `https://`.
const WELL_KNOWN: &[&str] = &[
    "aka.ms",
    "astral.sh",
    "awscli.amazonaws.com",
    "bootstrap.pypa.io",
    "bun.com",
    "bun.sh",
    "claude.ai",
    "cli.github.com",
    "deb.nodesource.com",
    "deno.land",
    "dl.k8s.io",
    "dot.net",
    "fly.io",
    "get.docker.com",
    "get.helm.sh",
    "get.pnpm.io",
    "get.sdkman.io",
    "install.python-poetry.org",
    "mise.run",
    "ollama.com",
    "pixi.sh",
    "raw.githubusercontent.com/Homebrew",
    "raw.githubusercontent.com/nvm-sh",
    "sdk.cloud.google.com",
    "sh.rustup.rs",
    "tailscale.com",
];

/// Whether it is reached with TLS, by a name that has an owner.
pub(super) fn could_be_vendors(address: &str) -> bool {
    let is_named = |host: String| {
        let is_anonymous = |known: &&str| host == *known || host.ends_with(&format!(".{known}"));
        host.ends_with(|c: char| c.is_ascii_alphabetic())
            && !ANONYMOUS_HOSTS.iter().any(is_anonymous)
    };
    address.contains("https://") && hosts_in(address).all(is_named)
}

/// Whether the address is at or below one of `places`, each a host with an optional path.
pub(crate) fn is_at(address: &str, places: impl IntoIterator<Item = impl AsRef<str>>) -> bool {
    let is_below = |rest: &str| {
        (rest.is_empty() || rest.starts_with('/')) && !rest.contains("..") && !rest.contains('%')
    };
    let within = address.strip_prefix("https://");
    places.into_iter().any(|place| {
        within.and_then(|within| within.strip_prefix(place.as_ref())).is_some_and(is_below)
    })
}

pub(crate) fn is_well_known(address: &str) -> bool {
    is_at(address, WELL_KNOWN)
}
