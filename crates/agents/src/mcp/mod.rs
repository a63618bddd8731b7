//! `skillcage mcp`: the protocol. [`catalogue`] has what the tools do.

mod catalogue;
mod elicitation;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, GetPromptRequestParams,
    GetPromptResponse, GetPromptResult, Implementation, JsonObject, ListPromptsResult,
    ListToolsResult, PaginatedRequestParams, Prompt, PromptArgument, PromptMessage, Role,
    ServerCapabilities, ServerConfig, Tool, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use skillcage_engine::{Engine, Launcher, Overrides, Places, read_saved_output};
use tokio::sync::mpsc;

use self::catalogue::{Catalogue, LoadedSkills, ToolFailure};
use self::elicitation::{ToolCall, ToolReply, Waiting};
use crate::invoker::Invoker;
use crate::runtime::block_on;

/// Each tool's name and description, and its parameters. One that ends in `?` is optional.
const TOOLS: &[(&str, &str, &[&str])] = &[
    (
        "list_skills",
        "Lists the skills by name and description. Some apply only to certain files: give the path that you are working on to see those too.",
        &["path?"],
    ),
    (
        "load_skill",
        "Gives a skill's instructions. Follow them, and run their commands with run_skill_command. If `context` is `fork`, hand them to a subagent of the type `agent`.",
        &["name", "arguments?"],
    ),
    (
        "read_skill_file",
        "Reads a text file of a loaded skill, by its path from the skill's base directory.",
        &["name", "path"],
    ),
    (
        "run_skill_command",
        "Runs a bash command line for a loaded skill, in its sandbox.",
        &["name", "command"],
    ),
    (
        "read_output",
        "Reads on in an output that was cut, by the file that its note names and a byte offset.",
        &["file", "offset?"],
    ),
];

/// The only one that can change anything, and `skillcage undo` takes that back.
const RUNNING_TOOL: &str = "run_skill_command";

const MAX_WIND_DOWN: Duration = Duration::from_secs(60);

struct McpServer {
    launcher: Launcher,
    overrides: Overrides,
    loaded: Arc<LoadedSkills>,
    waiting_tools: Waiting<CallToolResult>,
    waiting_prompts: Waiting<GetPromptResult>,
    /// Each call holds a copy while it works.
    working: mpsc::Sender<()>,
}

/// Serves on stdin and stdout, until the client goes away.
pub async fn serve(launcher: Launcher, overrides: Overrides) -> std::io::Result<()> {
    let (working, mut all_done) = mpsc::channel(1);
    let server = McpServer {
        launcher,
        overrides,
        loaded: Arc::default(),
        waiting_tools: Waiting::default(),
        waiting_prompts: Waiting::default(),
        working,
    };
    let (stream, replies) = transport::open();
    let service = server.serve(stream).await.map_err(std::io::Error::other)?;
    service.waiting().await.map_err(std::io::Error::other)?;
    // The calls are cancelled by now, and have yet to hold their changes and record their ends.
    let _ = tokio::time::timeout(MAX_WIND_DOWN, all_done.recv()).await;
    replies.await?
}

impl McpServer {
    /// Reads the policy afresh, and works on a thread of its own. Cancelling ends the sandbox.
    fn start<T: Send + 'static>(
        &self,
        context: &RequestContext<RoleServer>,
        request: Value,
        job: impl AsyncFnOnce(Catalogue<'_>) -> Result<T, ToolFailure> + Send + 'static,
    ) -> ToolCall<T> {
        let (launcher, overrides, loaded) =
            (self.launcher, self.overrides.clone(), self.loaded.clone());
        let working = self.working.clone();
        ToolCall::start(context, request, move |person, cancelled| {
            let _working = working;
            let work = || {
                let engine = Engine::new(launcher, Places::current()?, &overrides)?
                    .advising_approvals()
                    .asking(person);
                engine.set_agent("mcp");
                let work = job(Catalogue { engine: &engine, loaded: &loaded });
                block_on(engine.until(async { drop(cancelled.await) }, work))
                    .map_err(|error| ToolFailure(error.to_string()))?
            };
            work().map_err(|ToolFailure(text)| text)
        })
    }
}

fn text_argument(arguments: &JsonObject, key: &str) -> Result<Option<String>, ToolFailure> {
    match arguments.get(key) {
        None | Some(Value::Null) => Ok(None),
        Some(Value::String(text)) => Ok(Some(text.clone())),
        Some(_) => Err(ToolFailure(format!("`{key}` must be a string"))),
    }
}

async fn use_tool(
    catalogue: Catalogue<'_>,
    tool: &str,
    arguments: &JsonObject,
) -> Result<CallToolResult, ToolFailure> {
    let optional = |key| text_argument(arguments, key);
    let required = |key| optional(key)?.ok_or_else(|| ToolFailure(format!("`{key}` is missing")));
    Ok(match tool {
        "list_skills" => {
            let skills = catalogue.list(Invoker::Model, optional("path")?.as_deref())?;
            let skills: Vec<_> = skills
                .iter()
                .map(|(name, description)| json!({"name": name, "description": description}))
                .collect();
            CallToolResult::structured(json!({"skills": skills}))
        }
        "load_skill" => CallToolResult::structured(json!(
            catalogue
                .load(
                    Invoker::Model,
                    &required("name")?,
                    &optional("arguments")?.unwrap_or_default()
                )
                .await?
        )),
        "read_skill_file" => CallToolResult::success(vec![ContentBlock::text(
            catalogue.read(&required("name")?, &required("path")?)?,
        )]),
        "read_output" => {
            let offset = arguments.get("offset").map_or(Some(0), |offset| {
                offset.as_u64().or_else(|| offset.as_str()?.parse().ok())
            });
            let offset =
                offset.ok_or_else(|| ToolFailure("`offset` must be a whole number".into()))?;
            let part =
                read_saved_output(&catalogue.engine.places, required("file")?.as_ref(), offset);
            let (text, next) =
                part.map_err(|error| ToolFailure(format!("that output is not kept: {error}")))?;
            CallToolResult::structured(json!({"text": text, "next_offset": next}))
        }
        _ => match catalogue.run(&required("name")?, &required("command")?).await? {
            answer if answer.status == 0 => CallToolResult::structured(json!(answer)),
            answer => CallToolResult::structured_error(json!(answer)),
        },
    })
}

impl ServerHandler for McpServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_prompts().enable_tools().build())
            .with_server_info(Implementation::new("skillcage", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |&(name, description, parameters): &(&'static str, &'static str, &[&str])| {
            let properties: JsonObject = parameters
                .iter()
                .map(|name| (name.trim_end_matches('?').into(), json!({"type": "string"})))
                .collect();
            let required: Vec<_> = parameters.iter().filter(|name| !name.ends_with('?')).collect();
            Tool::new(
                name,
                description,
                rmcp::model::object(
                    json!({"type": "object", "properties": properties, "required": required}),
                ),
            )
            .with_annotations(
                ToolAnnotations::new()
                    .read_only(name != RUNNING_TOOL)
                    .destructive(false)
                    .open_world(name == RUNNING_TOOL),
            )
        };
        Ok(ListToolsResult::with_all_items(TOOLS.iter().map(tool).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (tool, arguments) = (request.name, request.arguments.unwrap_or_default());
        // That is an error of the protocol. Bad arguments are the tool's own, so that a model can mend them.
        if TOOLS.iter().all(|(name, ..)| *name != tool) {
            return Err(ErrorData::invalid_params(format!("there is no tool `{tool}`"), None));
        }
        let asked = json!([tool, arguments]);
        let call = match request.request_state {
            Some(state) => self.waiting_tools.resume(&state, &asked, request.input_responses)?,
            None => self.start(&context, asked, async move |catalogue| {
                use_tool(catalogue, &tool, &arguments).await
            }),
        };
        Ok(match self.waiting_tools.reply(call, &context).await {
            Ok(ToolReply::Done(result)) => result.into(),
            Ok(ToolReply::Question(question)) => question.into(),
            Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]).into(),
        })
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        let skills = self
            .start(&context, Value::Null, async |catalogue| catalogue.list(Invoker::User, None))
            .finish(&context)
            .await;
        let prompt = |(name, description)| {
            Prompt::new(
                name,
                Some(description),
                Some(vec![PromptArgument::new("arguments").with_required(false)]),
            )
        };
        let skills = skills.map_err(|text| ErrorData::internal_error(text, None))?;
        Ok(ListPromptsResult::with_all_items(skills.into_iter().map(prompt).collect()))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        let asked = json!([request.name, request.arguments]);
        let call = match request.request_state {
            Some(state) => self.waiting_prompts.resume(&state, &asked, request.input_responses)?,
            None => self.start(&context, asked, async move |catalogue| {
                let arguments = text_argument(&request.arguments.unwrap_or_default(), "arguments")?;
                let loaded = catalogue
                    .load(Invoker::User, &request.name, &arguments.unwrap_or_default())
                    .await?;
                Ok(GetPromptResult::new(vec![PromptMessage::new_text(Role::User, loaded.text)]))
            }),
        };
        match self.waiting_prompts.reply(call, &context).await {
            Ok(ToolReply::Done(result)) => Ok(result.into()),
            Ok(ToolReply::Question(question)) => Ok(question.into()),
            Err(text) => Err(ErrorData::invalid_params(text, None)),
        }
    }
}
