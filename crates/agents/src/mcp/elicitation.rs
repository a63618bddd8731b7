//! Runs a call, and puts its questions to the person through the MCP client.
//!
//! Before protocol version 2026-07-28 the server sends a request. From then on it replies with the
//! question, and the client repeats its request with the answer. The call itself is never repeated.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rmcp::model::{
    ClientResult, ElicitRequest, ElicitResult, ElicitationAction, InputRequest,
    InputRequiredResult, InputResponses, ProtocolVersion, ServerRequest,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer};
use serde_json::{Value, json};
use skillcage_engine::base::random_id;
use skillcage_engine::{Answer, Person, Question};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

/// A client need not come back with an answer.
const MAX_WAIT: Duration = Duration::from_secs(600);
const FIELD: &str = "answer";

/// Dropping it answers no.
type AnswerSender = std::sync::mpsc::Sender<Answer>;

struct ThroughClient(mpsc::UnboundedSender<(ElicitRequest, AnswerSender)>);

impl Person for ThroughClient {
    fn ask(&self, question: &Question) -> Answer {
        let answers =
            if question.offers_always { &["no", "once", "always"][..] } else { &["no", "once"] };
        let schema = json!({"type": "object", "required": [FIELD], "properties": {FIELD: {"type": "string", "enum": answers}}});
        let form = json!({"mode": "form", "message": question.text, "requestedSchema": schema});
        let ask = || {
            let (sender, receiver) = std::sync::mpsc::channel();
            self.0.send((ElicitRequest::new(serde_json::from_value(form).ok()?), sender)).ok()?;
            receiver.recv().ok()
        };
        ask().unwrap_or(Answer::No)
    }
}

fn answer_in(result: Option<ElicitResult>) -> Answer {
    let content = result.filter(|result| result.action == ElicitationAction::Accept);
    let read = || serde_json::from_value(content?.content?.get(FIELD)?.as_str()?.into()).ok();
    read().unwrap_or(Answer::No)
}

/// Work on a thread of its own. Dropping it cancels that work.
pub(super) struct ToolCall<T> {
    /// Tells the request that started it from others.
    request: Value,
    work: JoinHandle<Result<T, String>>,
    questions: mpsc::UnboundedReceiver<(ElicitRequest, AnswerSender)>,
    _cancel_on_drop: oneshot::Sender<()>,
}

impl<T: Send + 'static> ToolCall<T> {
    /// `work` gets the person to ask, if the client offers one, and a future that means "stop".
    pub(super) fn start(
        context: &RequestContext<RoleServer>,
        request: Value,
        work: impl FnOnce(Option<Arc<dyn Person>>, oneshot::Receiver<()>) -> Result<T, String>
        + Send
        + 'static,
    ) -> Self {
        let (asking, questions) = mpsc::unbounded_channel();
        let (cancel, cancelled) = oneshot::channel();
        let offer = context
            .client_capabilities()
            .and_then(|offers| offers.elicitation)
            .filter(|offer| offer.form.is_some() || offer.url.is_none());
        let person = offer.map(|_| Arc::new(ThroughClient(asking)) as Arc<dyn Person>);
        let work = tokio::task::spawn_blocking(move || work(person, cancelled));
        Self { request, work, questions, _cancel_on_drop: cancel }
    }

    /// The result of a call that asks nothing.
    pub(super) async fn finish(self, context: &RequestContext<RoleServer>) -> Result<T, String> {
        match Waiting::default().reply(self, context).await? {
            ToolReply::Done(result) => Ok(result),
            ToolReply::Question(_) => Err("this request cannot ask a question".into()),
        }
    }
}

/// What the client is told.
pub(super) enum ToolReply<T> {
    Done(T),
    Question(InputRequiredResult),
}

type CallsByState<T> = HashMap<String, (ToolCall<T>, AnswerSender)>;

/// The calls whose question the client has been given as a reply.
pub(super) struct Waiting<T>(Arc<Mutex<CallsByState<T>>>);

impl<T> Default for Waiting<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send + 'static> Waiting<T> {
    /// Gives the answer to the call that `state` names.
    pub(super) fn resume(
        &self,
        state: &str,
        request: &Value,
        responses: Option<InputResponses>,
    ) -> Result<ToolCall<T>, ErrorData> {
        let (call, sender) =
            self.take(state).filter(|(call, _)| call.request == *request).ok_or_else(|| {
                ErrorData::invalid_params("this request has no such question; call again", None)
            })?;
        let result = responses.and_then(|mut all| serde_json::from_value(all.remove(FIELD)?).ok());
        let _ = sender.send(answer_in(result));
        Ok(call)
    }

    /// Waits for the call's end, or for a question that has to go back as the reply.
    pub(super) async fn reply(
        &self,
        mut call: ToolCall<T>,
        context: &RequestContext<RoleServer>,
    ) -> Result<ToolReply<T>, String> {
        let asks_by_reply = context
            .protocol_version()
            .is_some_and(|version| version.as_str() >= ProtocolVersion::V_2026_07_28.as_str());
        let steps = async move {
            loop {
                let (form, sender) = tokio::select! {
                    done = &mut call.work => return done.map_err(|error| error.to_string())?.map(ToolReply::Done),
                    Some(question) = call.questions.recv() => question,
                };
                if asks_by_reply {
                    let forms = [(FIELD.into(), InputRequest::Elicitation(form))].into();
                    let state = self.keep(call, sender);
                    return Ok(ToolReply::Question(InputRequiredResult::new(
                        Some(forms),
                        Some(state),
                    )));
                }
                let sent = context.peer.send_request(ServerRequest::ElicitRequest(form));
                if let Ok(Ok(ClientResult::ElicitResult(result))) =
                    tokio::time::timeout(MAX_WAIT, sent).await
                {
                    let _ = sender.send(answer_in(Some(result)));
                }
            }
        };
        context.ct.run_until_cancelled(steps).await.ok_or("cancelled")?
    }

    fn keep(&self, call: ToolCall<T>, sender: AnswerSender) -> String {
        let state = random_id();
        let mut calls = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        calls.insert(state.clone(), (call, sender));
        let (calls, expiring) = (Arc::downgrade(&self.0), state.clone());
        tokio::spawn(async move {
            tokio::time::sleep(MAX_WAIT).await;
            drop(calls.upgrade().and_then(|calls| Self(calls).take(&expiring)));
        });
        state
    }

    fn take(&self, state: &str) -> Option<(ToolCall<T>, AnswerSender)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).remove(state)
    }
}
