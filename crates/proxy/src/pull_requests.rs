//! The two GraphQL mutations that gh needs for a pull request, written afresh.

use serde_json::{Value, json};

/// Each one's field, the type of its input, the id in that, and what gh reads of the result.
const MUTATIONS: [(&str, &str, &str, &str); 2] = [
    ("createPullRequest", "CreatePullRequestInput", "repositoryId", "pullRequest{id url}"),
    ("addComment", "AddCommentInput", "subjectId", "commentEdge{node{url}}"),
];
const OWNER_QUERY: &str = "query($id:ID!){node(id:$id){... on Repository{nameWithOwner} ... on PullRequest{repository{nameWithOwner}}}}";

/// What to send in the place of a request's body.
pub(crate) struct Mutation {
    /// Asks which repository it is about.
    pub owner_query: Value,
    pub body: Value,
}

/// Writes the mutation in `body` afresh, and keeps only its input. `None` for any other request.
pub(crate) fn rebuilt(body: &[u8]) -> Option<Mutation> {
    let request: Value = serde_json::from_slice(body).ok()?;
    let query = request.get("query")?.as_str()?;
    let (field, kind, id, result) =
        MUTATIONS.into_iter().find(|(field, ..)| query.contains(field))?;
    let input = request.pointer("/variables/input")?;
    Some(Mutation {
        owner_query: json!({"query": OWNER_QUERY, "variables": {"id": input.get(id)?.as_str()?}}),
        body: json!({"query": format!("mutation($input:{kind}!){{{field}(input:$input){{{result}}}}}"), "variables": {"input": input}}),
    })
}

/// Whether the answer to an owner query names this repository.
pub(crate) fn is_about(answer: &[u8], repository: &str) -> bool {
    let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
    let name = |pointer: &&str| answer.pointer(pointer)?.as_str();
    let found =
        ["/data/node/nameWithOwner", "/data/node/repository/nameWithOwner"].iter().find_map(name);
    found.is_some_and(|name| name.eq_ignore_ascii_case(repository))
}
