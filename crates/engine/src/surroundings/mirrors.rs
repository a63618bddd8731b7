//! The user's package mirrors. Commands get the addresses, and the proxy keeps the tokens.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use skillcage_base::{Places, SourceFile, expand_home};
use skillcage_grants::MirrorLogin;
use skillcage_policy::Surroundings;

/// Each variable, with the key that sets the same in the tool's file.
const PIP_SETTINGS: &[(&str, &str)] = &[
    ("PIP_INDEX_URL", "index-url"),
    ("PIP_EXTRA_INDEX_URL", "extra-index-url"),
    ("PIP_TRUSTED_HOST", "trusted-host"),
];
const UV_SETTINGS: &[(&str, &str)] =
    &[("UV_INDEX_URL", "index-url"), ("UV_DEFAULT_INDEX", "default-index"), ("UV_INDEX", "url")];
const OTHER_VARIABLES: &[&str] =
    &["GOPROXY", "NPM_CONFIG_REGISTRY", "UV_EXTRA_INDEX_URL", "npm_config_registry"];

/// The `key = value` lines of npm's, pip's and uv's files. Later files win.
fn settings(files: impl IntoIterator<Item = PathBuf>, places: &Places) -> BTreeMap<String, String> {
    let setting = |line: &str| {
        let (key, value) =
            line.split_once('=').filter(|_| !line.trim_start().starts_with(['#', ';']))?;
        let mut value = value.trim().trim_matches(['"', '\'']).to_owned();
        if value.contains("${") {
            value = places
                .env
                .iter()
                .fold(value, |value, (name, text)| value.replace(&format!("${{{name}}}"), text));
        }
        Some((key.trim().to_owned(), value))
    };
    let files = files.into_iter().filter_map(|path| SourceFile::read(&path).ok());
    files.flat_map(|file| file.text().lines().filter_map(setting).collect::<Vec<_>>()).collect()
}

fn npm_settings(places: &Places) -> BTreeMap<String, String> {
    settings([places.directory("NPM_CONFIG_USERCONFIG", ".npmrc")], places)
}

fn pip_settings(places: &Places) -> BTreeMap<String, String> {
    let config = places.directory("XDG_CONFIG_HOME", ".config");
    let named = places.env.get("PIP_CONFIG_FILE").map(PathBuf::from);
    settings(
        [
            places.managed_root.join("pip.conf"),
            places.home.join(".pip/pip.conf"),
            config.join("pip/pip.conf"),
        ]
        .into_iter()
        .chain(named),
        places,
    )
}

/// The bundles that the user's own settings trust for their mirrors, as variables.
pub(crate) fn certificate_files(places: &Places) -> impl Iterator<Item = (String, String)> {
    let named = [
        ("npm_config_cafile", npm_settings(places).remove("cafile")),
        ("PIP_CERT", pip_settings(places).remove("cert")),
    ];
    let paths = named
        .into_iter()
        .filter_map(|(name, path)| Some((name, expand_home(path?, &places.home, &places.home))));
    paths
        .filter(|(_, path)| path.is_file())
        .map(|(name, path)| (name.to_owned(), path.display().to_string()))
}

pub(super) fn add(places: &Places, found: &mut Surroundings) {
    let (npm, pip) = (npm_settings(places), pip_settings(places));
    let uv = settings([places.directory("XDG_CONFIG_HOME", ".config").join("uv/uv.toml")], places);
    let mut variables = BTreeMap::new();
    // A variable would outrank the project's own file, which the user's does not.
    let projects =
        std::cell::LazyCell::new(|| SourceFile::read(&places.project.join(".npmrc")).ok());
    for (key, value) in npm.iter().filter(|(key, _)| {
        *key == "registry" || (key.starts_with('@') && key.ends_with(":registry"))
    }) {
        let is_overridden =
            projects.iter().any(|file| file.text().lines().any(|line| line.starts_with(key)));
        variables.extend((!is_overridden).then(|| (format!("npm_config_{key}"), value.clone())));
    }
    for (known, file) in [(PIP_SETTINGS, &pip), (UV_SETTINGS, &uv)] {
        let value = |(name, key): &(&str, &str)| {
            Some((name.to_string(), places.env.get(*name).or(file.get(*key))?.clone()))
        };
        variables.extend(known.iter().filter_map(value));
    }
    variables.extend(
        OTHER_VARIABLES
            .iter()
            .filter_map(|name| Some((name.to_string(), places.env.get(*name)?.clone()))),
    );
    for (name, value) in variables {
        let words = value
            .split_inclusive([' ', ','])
            .map(|word| without_login(word, &mut found.mirror_logins));
        found.mirror_env.insert(name, words.collect());
    }
    found
        .mirror_logins
        .extend(npm.iter().filter_map(|(key, secret)| npm_login(key, secret, &found.mirror_env)));
}

fn without_login(url: &str, logins: &mut Vec<MirrorLogin>) -> String {
    let parts = url
        .split_once("://")
        .map(|(scheme, rest)| (scheme, rest.split_at(rest.find('/').unwrap_or(rest.len()))));
    let Some((scheme, (login, host), path)) = parts
        .and_then(|(scheme, (authority, path))| Some((scheme, authority.rsplit_once('@')?, path)))
    else {
        return url.to_owned();
    };
    let login = percent_encoding::percent_decode_str(login).decode_utf8_lossy();
    let secret = BASE64_STANDARD.encode(if login.contains(':') {
        login.into_owned()
    } else {
        format!("{login}:")
    });
    // An index's files lie beside it, and not below it.
    let folder = Path::new(path.trim_end_matches([' ', ','])).parent().unwrap_or(Path::new("/"));
    logins.extend(
        format!("{scheme}://{host}{}", folder.display()).parse().map(|url| MirrorLogin {
            url,
            scheme: "Basic",
            secret,
        }),
    );
    format!("{scheme}://{host}{path}")
}

/// From `//host/path/:_authToken`. Only a registry that the user has set gets one, and not the public one.
fn npm_login(
    key: &str,
    secret: &str,
    registries: &BTreeMap<String, String>,
) -> Option<MirrorLogin> {
    let (place, kind) = key.rsplit_once(':')?;
    let scheme = [("_authToken", "Bearer"), ("_auth", "Basic")]
        .into_iter()
        .find(|(known, _)| *known == kind)?
        .1;
    let is_meant = |url: &&String| {
        url.split_once(':').is_some_and(|(_, rest)| format!("{rest}/").starts_with(place))
    };
    let protocol = registries.values().find(is_meant)?.split_once(':')?.0;
    Some(MirrorLogin {
        url: format!("{protocol}:{place}").parse().ok()?,
        scheme,
        secret: secret.to_owned(),
    })
    .filter(|_| !secret.is_empty())
}
