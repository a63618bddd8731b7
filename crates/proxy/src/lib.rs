//! The only way from a sandbox to the network. The sandbox hands over each connection together
//! with the host that it was meant for.
#![forbid(unsafe_code)]
#![deny(
    clippy::cast_possible_truncation,
    clippy::cast_possible_wrap,
    clippy::cast_sign_loss,
    clippy::indexing_slicing
)]

mod authority;
mod credential;
mod dial;
mod exchange;
mod first_bytes;
mod git_push;
mod graphql;
mod java_trust;
mod observer;
mod pool;
mod posting;
mod proxy;
mod pull_requests;
mod routing;
mod scrub;
mod serve;
mod stand_in;
mod upstream;

pub use dial::is_local;
pub use first_bytes::host_named_in;
pub use observer::{HostAccess, Observer, Push, RequestRecord};
pub use posting::post_json;
pub use proxy::Proxy;
pub use stand_in::StandIn;
pub use upstream::connection_variables;
