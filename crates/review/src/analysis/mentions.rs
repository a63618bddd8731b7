//! The hosts and variables that a text names.

/// The hosts of the URLs in a text.
pub(super) fn hosts_in(text: &str) -> impl Iterator<Item = String> {
    ["https://", "http://", "wss://"]
        .into_iter()
        .flat_map(|scheme| text.match_indices(scheme))
        .filter_map(|(at, scheme)| {
            let authority = text[at + scheme.len()..]
                .split(|c: char| !(c.is_ascii_alphanumeric() || ".-_:@".contains(c)))
                .next()?;
            let host =
                authority.rsplit('@').next()?.trim_end_matches(['.', ':']).to_ascii_lowercase();
            (host.contains('.') || host.starts_with("localhost")).then_some(host)
        })
}

/// The names after each `$` or `${`.
pub(super) fn variables_in(text: &str) -> impl Iterator<Item = &str> {
    let after_marks = text.split('$').skip(1).map(|after| after.trim_start_matches('{'));
    after_marks
        .filter_map(|after| after.split(|c: char| !(c.is_ascii_alphanumeric() || c == '_')).next())
        .filter(|name| !name.is_empty())
}
