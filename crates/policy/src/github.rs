//! What reading GitHub takes, for github.com or an Enterprise host.

use skillcage_grants::{Credential, GraphqlAccess, Route};

use crate::document::NamedGrant;

/// Adds the routes and credentials that `github-read: HOST` stands for.
pub(crate) fn expand(grant: &mut NamedGrant, host: &str) -> Result<(), String> {
    let is_cloud = host == "github.com" || host.ends_with(".ghe.com");
    let (api, graphql, variables) = match is_cloud {
        true => (format!("api.{host}"), "/graphql", ["GH_TOKEN", "GITHUB_TOKEN"]),
        false => {
            (host.to_owned(), "/api/graphql", ["GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"])
        }
    };
    let list = |items: &[&str]| items.iter().map(ToString::to_string).collect::<Vec<_>>();
    for (host, methods, path, graphql) in [
        (&*api, &["GET", "HEAD"][..], if is_cloud { "/*" } else { "/api/v3/*" }, None),
        (&api, &["POST"], graphql, Some(GraphqlAccess::Queries)),
        (host, &["GET"], "/*/info/refs", None),
        (host, &["POST"], "/*/git-upload-pack", None),
    ] {
        grant.routes.push(Route {
            host: host.parse()?,
            methods: Some(list(methods)),
            paths: Some(list(&[path])),
            graphql,
        });
    }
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
