//! What reading and writing GitHub take, for github.com or an Enterprise host.

use skillcage_grants::{BodyRule, Credential, GraphqlAccess, Route};

use crate::document::NamedGrant;
use crate::grants::Grants;

/// The repository that the project's `origin` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Remote {
    /// The host, such as `github.com`.
    pub host: String,
    /// The repository, as `OWNER/NAME`.
    pub repository: String,
    /// The branches that the remote is known or likely to show by default.
    pub default_branches: Vec<String>,
}

struct Api {
    host: String,
    rest: &'static str,
    graphql: &'static str,
}

impl Api {
    fn of(host: &str) -> Self {
        match host == "github.com" || host.ends_with(".ghe.com") {
            true => Self { host: format!("api.{host}"), rest: "", graphql: "/graphql" },
            false => Self { host: host.to_owned(), rest: "/api/v3", graphql: "/api/graphql" },
        }
    }
}

/// Adds the routes and credentials that `github-read: HOST` stands for.
pub(crate) fn expand(grant: &mut NamedGrant, host: &str) -> Result<(), String> {
    let Api { host: api, rest, graphql } = Api::of(host);
    let is_cloud = api != host;
    let variables = if is_cloud {
        ["GH_TOKEN", "GITHUB_TOKEN"]
    } else {
        ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"]
    };
    let list = |items: &[&str]| items.iter().map(ToString::to_string).collect::<Vec<_>>();
    grant.routes.extend([
        Route::new(api.parse()?, &["GET", "HEAD"], Some(&format!("{rest}/*"))),
        Route {
            graphql: Some(GraphqlAccess::Queries),
            ..Route::new(api.parse()?, &["POST"], Some(graphql))
        },
        Route::new(host.parse()?, &["GET"], Some("/{owner}/{name}/info/refs")),
        Route {
            body: Some(BodyRule::GitFetch),
            ..Route::new(host.parse()?, &["POST"], Some("/{owner}/{name}/git-upload-pack"))
        },
    ]);
    // git has no variable for a token, so it gets one unasked.
    for (receiver, basic_user) in [(host, Some("x-access-token".to_owned()))]
        .into_iter()
        .chain(is_cloud.then_some((&*api, None)))
    {
        grant.credentials.push(Credential {
            host: receiver.parse()?,
            variable: variables[0].into(),
            header: None,
            routes: Vec::new(),
            basic_user,
            from_env: list(&variables),
            from_file: None,
            from_command: list(&["gh", "auth", "token", "--hostname", host]),
        });
    }
    grant.set_env.insert("GH_NO_UPDATE_NOTIFIER".into(), "1".into());
    if host != "github.com" {
        grant.set_env.insert("GH_HOST".into(), host.into());
    }
    Ok(())
}

/// Adds the routes of `github-write`, which depend on the project.
pub(crate) fn add_writing(grants: &mut Grants, remote: &Remote) -> Option<()> {
    let Remote { host, repository, default_branches } = remote;
    grants.writable_github_hosts.get(host)?;
    let api = Api::of(host);
    let post = |host: &str, path: &str, body| {
        Some(Route { body, ..Route::new(host.parse().ok()?, &["POST"], Some(path)) })
    };
    let push = Some(BodyRule::GitPush { closed_branches: default_branches.clone() });
    let pull_request = post(
        &api.host,
        api.graphql,
        Some(BodyRule::PullRequest { repository: repository.clone() }),
    )?;
    let routes = [
        post(host, &format!("/{repository}.git/git-receive-pack"), push.clone())?,
        post(host, &format!("/{repository}/git-receive-pack"), push)?,
        post(&api.host, &format!("{}/repos/{repository}/pulls", api.rest), None)?,
        post(
            &api.host,
            &format!("{}/repos/{repository}/issues/{{number}}/comments", api.rest),
            None,
        )?,
        Route { graphql: Some(GraphqlAccess::Queries), ..pull_request },
    ];
    for credential in grants
        .credentials
        .iter_mut()
        .filter(|one| one.from_command.last() == Some(host) && !one.routes.is_empty())
    {
        credential.routes.extend(routes.clone());
    }
    grants.hosts.routes.extend(routes);
    Some(())
}

/// The token works over HTTPS alone, so git is sent there from an SSH remote.
pub(crate) fn git_settings(grants: &Grants) -> impl Iterator<Item = (String, String)> {
    grants.github_hosts.iter().flat_map(|host| {
        [format!("git@{host}:"), format!("ssh://git@{host}/")]
            .map(|ssh| (format!("url.https://{host}/.insteadOf"), ssh))
    })
}
