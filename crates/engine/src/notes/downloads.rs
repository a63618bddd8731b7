//! Tells from a program's arguments whether it only downloads. It picks a note's advice, and grants nothing.

const PACKAGE_MANAGERS: &[&str] = &[
    "bun", "bundle", "bunx", "cargo", "composer", "conda", "deno", "gem", "go", "npm", "npx",
    "pip", "pip3", "pipx", "pnpm", "poetry", "uv", "uvx", "yarn",
];
const UPLOADS: &[&str] = &["audit", "login", "publish", "push", "upload"];
const SENDING_OPTIONS: &[&str] =
    &["--body", "--data", "--form", "--json", "--method", "--post", "--request", "--upload"];
const CURL_SENDING_FLAGS: [char; 4] = ['d', 'F', 'T', 'X'];

/// Node's tools put all their words into the first argument.
pub(super) fn only_downloads(argv: &[String]) -> bool {
    let words: Vec<_> = argv.iter().flat_map(|word| word.split(' ')).collect();
    let name = |word: &&str| word.rsplit('/').next().unwrap_or_default().to_owned();
    let has_option =
        || words.iter().any(|word| SENDING_OPTIONS.iter().any(|option| word.starts_with(option)));
    let is_sending_flag = |word: &&str| {
        word.starts_with('-') && !word.starts_with("--") && word.contains(CURL_SENDING_FLAGS)
    };
    match words.first().map(name).as_deref() {
        Some("curl") => !has_option() && !words.iter().any(is_sending_flag),
        Some("wget") => !has_option(),
        _ => {
            words.iter().take(3).map(name).any(|name| PACKAGE_MANAGERS.contains(&name.as_str()))
                && !words.iter().any(|word| UPLOADS.contains(word))
        }
    }
}
