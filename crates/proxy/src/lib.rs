//! The only way from a sandbox to the network. The sandbox hands over each connection together
//! with the host that it was meant for.
#![forbid(unsafe_code)]

mod authority;
mod credential;
mod dial;
mod exchange;
mod graphql;
mod host;
mod route;
mod scrub;
mod serve;
mod upstream;

pub use credential::Credential;
pub use host::{HostRule, HostRules};
pub use route::{GraphqlAccess, Route};
pub use serve::{Observer, Proxy, RequestRecord};
