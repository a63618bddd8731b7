//! Tells GraphQL queries from everything else.

use serde::Deserialize;
use serde::de::IgnoredAny;

pub(crate) const MAX_BODY_BYTES: usize = 1 << 20;

/// A repeated or unknown key is an error, since the server might read it differently.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    query: String,
    #[serde(rename = "variables")]
    _variables: Option<IgnoredAny>,
    #[serde(rename = "operationName")]
    _operation_name: Option<String>,
}

/// The keywords count even in strings and comments, so nothing rests on how a server lexes those.
pub(crate) fn is_only_queries(body: &[u8]) -> bool {
    let is_change = |word: &str| ["mutation", "subscription"].contains(&word);
    body.trim_ascii_start().starts_with(b"{")
        && serde_json::from_slice::<Envelope>(body).is_ok_and(|envelope| {
            !envelope.query.split(|c: char| !c.is_ascii_alphabetic()).any(is_change)
        })
}

#[cfg(test)]
mod tests {
    use super::is_only_queries;

    #[test]
    fn only_one_plain_query_passes() {
        assert!(is_only_queries(
            br#"{"query": "{viewerSubscription}", "variables": {"q": "mutation"}}"#
        ));
        for body in [
            r#"{"query": "mutation { a }"}"#,
            r#"{"query": "query A { a } \u006dutation B { b }", "operationName": "B"}"#,
            r#"{"query": "{ a }", "query": "mutation { a }"}"#,
            r#"{"query": "{ a }", "Query": "mutation { a }"}"#,
            r#"[{"query": "{ a }"}]"#,
            r#"["{ a }", null, null]"#,
        ] {
            assert!(!is_only_queries(body.as_bytes()), "{body}");
        }
    }
}
