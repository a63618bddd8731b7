//! Sockets through which a command has one of the user's own programs run, outside the sandbox.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use skillcage_base::{Places, random_id};
use tokio::net::UnixListener;

use crate::network::{Requests, unconfined_env};
use crate::{pages, signing};

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Signing,
    Pages,
}

/// The engine's end of one.
pub(crate) struct Service {
    purpose: Purpose,
    socket: PathBuf,
    listener: UnixListener,
}

impl Service {
    pub(crate) fn open(purpose: Purpose, temp: &Path) -> io::Result<Self> {
        let socket = temp.join(&random_id()[..8]);
        Ok(Self { purpose, listener: UnixListener::bind(&socket)?, socket })
    }

    /// What tells the command where the socket is.
    pub(crate) fn variable(&self) -> (String, String) {
        let name = match self.purpose {
            Purpose::Signing => signing::SOCKET_VARIABLE,
            Purpose::Pages => pages::SOCKET_VARIABLE,
        };
        (name.into(), self.socket.display().to_string())
    }

    /// Never returns.
    pub(crate) async fn serve<T>(service: Option<&Self>, requests: &Arc<Requests>) -> T {
        while let Some(Self { purpose, listener, .. }) = service
            && let Ok(client) = listener.accept().await.and_then(|(client, _)| client.into_std())
        {
            let (purpose, requests) = (*purpose, Arc::clone(requests));
            let _ = tokio::task::spawn_blocking(move || answer(purpose, &client, &requests)).await;
        }
        std::future::pending().await
    }
}

fn answer(purpose: Purpose, client: &UnixStream, requests: &Requests) -> io::Result<()> {
    client.set_nonblocking(false)?;
    let places = Places { env: unconfined_env(&requests.places), ..requests.places.clone() };
    match purpose {
        Purpose::Signing => {
            signing::answer(client, &places, |what| requests.record_use("signature", what))
        }
        Purpose::Pages => pages::answer(client, &places, |what| requests.record_use("page", what)),
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.socket);
    }
}
