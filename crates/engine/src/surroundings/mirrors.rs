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
/// No settings file has this character.
const COLON: &str = "\u{e000}";
const OTHER_VARIABLES: &[&str] = &[
    "GONOSUMDB",
    "GOPRIVATE",
    "GOPROXY",
    "NPM_CONFIG_REGISTRY",
    "UV_DEFAULT_INDEX",
    "UV_EXTRA_INDEX_URL",
    "UV_INDEX",
    "UV_INDEX_URL",
    "npm_config_registry",
];
/// The keys of uv's and Cargo's files that say where packages come from. Any other may hold a token or start a program.
const UV_KEYS: &[&str] = &[
    "default",
    "explicit",
    "extra-index-url",
    "format",
    "index",
    "index-strategy",
    "index-url",
    "name",
    "pip",
    "url",
];
const CARGO_KEYS: &[&str] = &["default", "index", "protocol", "registry", "replace-with"];

/// The settings in these sections of npm's or pip's files. Later files and sections win.
fn ini_settings(
    files: &[PathBuf],
    sections: &[Option<&str>],
    places: &Places,
) -> BTreeMap<String, String> {
    let mut settings = BTreeMap::new();
    for file in files.iter().filter_map(|path| SourceFile::read(path).ok()) {
        // The parser takes a colon for `=`, and npm has colons in its keys.
        let is_npm = sections == [None];
        let text = if is_npm { file.text().replace(':', COLON) } else { file.text().to_owned() };
        let options = ini::ParseOption {
            enabled_escape: false,
            enabled_indented_mutiline_value: !is_npm,
            ..Default::default()
        };
        let Ok(parsed) = ini::Ini::load_from_str_opt(&text, options) else { continue };
        for (key, value) in sections
            .iter()
            .flat_map(|name| parsed.section_all(*name))
            .flat_map(ini::Properties::iter)
        {
            let value = Vec::from_iter(value.split_whitespace()).join(" ").replace(COLON, ":");
            settings.insert(key.replace(COLON, ":"), with_variables(value, places));
        }
    }
    settings
}

fn with_variables(value: String, places: &Places) -> String {
    if !value.contains("${") {
        return value;
    }
    places
        .env
        .iter()
        .fold(value, |value, (name, text)| value.replace(&format!("${{{name}}}"), text))
}

fn npm_settings(places: &Places) -> BTreeMap<String, String> {
    ini_settings(&[places.directory("NPM_CONFIG_USERCONFIG", ".npmrc")], &[None], places)
}

/// Reads a setting from the user's `.npmrc`, or else from pnpm's own file.
pub(super) fn npm_setting(places: &Places, key: &str) -> Option<String> {
    let of_pnpm = places.directory("XDG_CONFIG_HOME", ".config").join("pnpm/rc");
    npm_settings(places)
        .remove(key)
        .or_else(|| ini_settings(&[of_pnpm], &[None], places).remove(key))
}

fn pip_settings(places: &Places) -> BTreeMap<String, String> {
    let config = places.directory("XDG_CONFIG_HOME", ".config");
    let mut files = vec![
        places.managed_root.join("pip.conf"),
        places.home.join(".pip/pip.conf"),
        config.join("pip/pip.conf"),
    ];
    files.extend(places.env.get("PIP_CONFIG_FILE").map(PathBuf::from));
    ini_settings(&files, &[Some("global"), Some("install")], places)
}

/// Gives the skill's home a copy of uv's and Cargo's files, with only what says where packages come from.
fn add_toml_settings(places: &Places, found: &mut Surroundings) {
    let read = |path: PathBuf| SourceFile::read(&path).ok()?.text().parse::<toml::Table>().ok();
    let mut uv =
        read(places.directory("XDG_CONFIG_HOME", ".config").join("uv/uv.toml")).unwrap_or_default();
    keep_only(&mut uv, UV_KEYS, &mut found.mirror_logins);
    let mut cargo =
        read(places.directory("CARGO_HOME", ".cargo").join("config.toml")).unwrap_or_default();
    cargo.retain(|key, _| ["registries", "source"].contains(&key));
    let named = cargo
        .iter_mut()
        .filter_map(|(_, group)| group.as_table_mut())
        .flat_map(|group| group.iter_mut());
    for table in named.filter_map(|(_, one)| one.as_table_mut()) {
        keep_only(table, CARGO_KEYS, &mut found.mirror_logins);
    }
    for (place, table) in [(".config/uv/uv.toml", uv), (".cargo/config.toml", cargo)] {
        if !table.is_empty() {
            found.tool_settings.insert(place.into(), table.to_string());
        }
    }
}

/// Keeps only `keys` in the table, at any depth. Each address loses its login.
fn keep_only(table: &mut toml::Table, keys: &[&str], logins: &mut Vec<MirrorLogin>) {
    table.retain(|key, _| keys.contains(&key));
    let mut pending: Vec<_> = table.iter_mut().map(|(_, value)| value).collect();
    while let Some(value) = pending.pop() {
        match value {
            toml::Value::String(text) => *text = without_login(text, logins),
            toml::Value::Array(items) => pending.extend(items),
            toml::Value::Table(inner) => keep_only(inner, keys, logins),
            _ => {}
        }
    }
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
    add_toml_settings(places, found);
    let mut variables = BTreeMap::new();
    // A variable would outrank the project's own file, which the user's does not.
    let projects =
        std::cell::LazyCell::new(|| SourceFile::read(&places.project.join(".npmrc")).ok());
    for (key, value) in npm.iter().filter(|(key, _)| {
        *key == "registry" || (key.starts_with('@') && key.ends_with(":registry"))
    }) {
        let is_overridden =
            projects.iter().any(|file| file.text().lines().any(|line| line.starts_with(key)));
        if !is_overridden {
            variables.insert(format!("npm_config_{key}"), value.clone());
        }
    }
    let go = ini_settings(
        &[places.directory("XDG_CONFIG_HOME", ".config").join("go/env")],
        &[None],
        places,
    );
    variables
        .extend(go.into_iter().filter(|(name, _)| {
            name.starts_with("GO") && OTHER_VARIABLES.contains(&name.as_str())
        }));
    let of_pip = |(name, key): &(&str, &str)| {
        Some((name.to_string(), places.env.get(*name).or(pip.get(*key))?.clone()))
    };
    variables.extend(PIP_SETTINGS.iter().filter_map(of_pip));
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
        format!("{}://{host}{}", scheme.trim_start_matches("sparse+"), folder.display())
            .parse()
            .map(|url| MirrorLogin { url, scheme: "Basic", secret }),
    );
    format!("{scheme}://{host}{path}")
}

/// The login in a setting such as `//host/path/:_authToken`. Only a registry that the user has set gets one, and not the public one.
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
