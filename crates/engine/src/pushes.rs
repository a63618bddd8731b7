//! Which pushes `github-write` lets through, going by the project's own repository.

use skillcage_base::Places;
use skillcage_git::Repository;
use skillcage_proxy::Push;

/// Whatever a ref of the project reaches is the user's, or has passed the checks on git's data.
pub(crate) fn objection_to_push(
    Push { old, new, branch }: &Push<'_>,
    places: &Places,
) -> Option<String> {
    let Some(git) = Repository::at(&places.project).map(|repository| repository.git()) else {
        return Some("the project has no repository".into());
    };
    let is_at = |name: &str, target: String| {
        git.text(&["symbolic-ref", "--quiet", name], "")
            .is_ok_and(|found| found.trim().eq_ignore_ascii_case(&target))
    };
    let is_new = old.bytes().all(|digit| digit == b'0');
    if is_at("refs/remotes/origin/HEAD", format!("refs/remotes/origin/{branch}")) {
        Some(format!(
            "only a branch other than the default one may be pushed, and this is {branch}"
        ))
    } else if !git.is_reached_by_a_ref(new) {
        Some("only commits of the project's own repository may be pushed".into())
    } else if !is_new && !is_at("HEAD", format!("refs/heads/{branch}")) {
        Some(format!("only a new branch or the current one may be pushed, and this is {branch}"))
    } else if !is_new && !git.is_ancestor(old, new) {
        Some(format!("it would drop commits from {branch}"))
    } else {
        None
    }
}
