//! Asks the person through the MCP client.

use std::sync::Arc;

use rmcp::model::{ClientResult, ElicitRequest, ElicitationAction, ServerRequest};
use rmcp::{Peer, RoleServer};
use serde_json::json;
use skillcage_engine::{Answer, Person, Question};
use tokio::runtime::Handle;

struct ThroughClient {
    client: Peer<RoleServer>,
    /// The one that serves the connection. A call runs on another.
    runtime: Handle,
}

/// `None` unless the client offers elicitation.
pub(super) fn person(client: &Peer<RoleServer>) -> Option<Arc<dyn Person>> {
    client.peer_info()?.capabilities.elicitation.as_ref()?;
    Some(Arc::new(ThroughClient { client: client.clone(), runtime: Handle::current() }))
}

impl Person for ThroughClient {
    fn ask(&self, question: &Question) -> Answer {
        let answers =
            if question.offers_always { &["no", "once", "always"][..] } else { &["no", "once"] };
        let schema = json!({"type": "object", "required": ["answer"], "properties": {"answer": {"type": "string", "enum": answers}}});
        let form = json!({"mode": "form", "message": question.text, "requestedSchema": schema});
        let (client, (sender, receiver)) = (self.client.clone(), std::sync::mpsc::channel());
        self.runtime.spawn(async move {
            let request = ServerRequest::ElicitRequest(ElicitRequest::new(
                serde_json::from_value(form).ok()?,
            ));
            let ClientResult::ElicitResult(result) = client.send_request(request).await.ok()?
            else {
                return None;
            };
            let mut content =
                result.content.filter(|_| result.action == ElicitationAction::Accept)?;
            sender.send(serde_json::from_value(content.get_mut("answer")?.take()).ok()?).ok()
        });
        receiver.recv().unwrap_or(Answer::No)
    }
}
