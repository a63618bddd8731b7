// Connects Claude Code to `skillcage hook`, which makes every decision. This module owns only what
// the client alone can know: which skills are active in which agent, and how to carry out a reply.
//
// The client skips a handler that throws, so each guard has a `.catch` that refuses.

import type { EngineInterface, Register, SkillPromptInput, ToolCheckResult } from "claude-code";

const SKILLCAGE: string = "@SKILLCAGE@";
/** The longest wait that the client allows. skillcage applies the policy's own limit. */
const TIMEOUT_MS = 600_000;
/** Stands for the agent id of the main conversation, which has none. */
const MAIN = "";
/** Ends the id under which the client checks an injection that it is about to run itself. */
const INJECTION_ID = /:preamble-\d+$/;
/** The origins of a prompt that the user sent. Such a prompt ends the grants of skills. */
const USER_ORIGINS = ["composer", "bridge", "sdk"];

type Request =
  | { event: "invoke"; name: string }
  | { event: "skill"; path: string; arguments: string }
  | { event: "tool"; tool: string; input: unknown; skills: string[]; retry: boolean; dry: boolean };

type Answer = {
  action: "answer";
  stdout: string;
  stderr: string;
  status: number;
  blocked: boolean;
};
type Reply =
  | { action: "pass" }
  | { action: "expect" }
  | { action: "confine" }
  | { action: "deny"; reason: string }
  | { action: "ask"; reason: string }
  | { action: "render"; text: string }
  | Answer;

/** The actions that may answer each event, and the fields that each action must have. */
const ACTIONS: Record<Request["event"], Reply["action"][]> = {
  invoke: ["pass", "expect", "deny"],
  skill: ["render", "deny"],
  tool: ["pass", "deny", "ask", "confine", "answer"],
};
const FIELDS: Record<Reply["action"], Record<string, string>> = {
  pass: {},
  expect: {},
  confine: {},
  deny: { reason: "string" },
  ask: { reason: "string" },
  render: { text: "string" },
  answer: { stdout: "string", stderr: "string", status: "number", blocked: "boolean" },
};

/** A skill on its way to `skill.prompt`, which is told neither the arguments nor the agent. */
type Invocation = { name: string; args: string; agent: string; hasFile: boolean };
/** One loading of a skill. `forkText` is set until the subagent of a forked skill has started. */
type Activation = { path: string; forkText?: string };

const invocations = new Set<Invocation>();
/** By agent, oldest first. A subagent keeps its entry, since it can be resumed. */
const active = new Map<string, Activation[]>();
/** Subagents that have not yet called a tool. A preloaded skill belongs to one of them. */
const starting = new Set<string>();
const running = new Set<string>([MAIN]);
/** The input of each call that skillcage is to run once the client has allowed it, by call id. */
const confined = new Map<string, unknown>();
/** The ids of Skill calls that name a skill with a file. The client may yet refuse them. */
const skillCalls = new Set<string | undefined>();
/** Commands that the sandbox got in the way of. */
const blocked = new Set<string>();
let lastTyped = "";
/** An organisation's client keeps `skill.prompt` from a mod that the user installed. */
let hearsSkills = false;
/** Whether a skill has been invoked since the user's last message. */
let expectsSkill = false;
const UNHEARD =
  "skillcage: Claude Code did not pass this skill to the mod, so if you allow this call it runs " +
  "unconfined. In an organisation, have `skillcage install claude-code --managed` deployed.";

function failure(error: unknown): string {
  const cause = (error as { message?: string }).message ?? JSON.stringify(error);
  return (
    `skillcage failed, so this was stopped: ${cause}. Run \`${SKILLCAGE} doctor\`. ` +
    "If skillcage has moved, run `skillcage install claude-code` again."
  );
}

function reasonOf(reply: Reply): string {
  return "reason" in reply ? reply.reason : failure({ message: `it replied "${reply.action}"` });
}

/** Puts one request to skillcage. Anything but a well-formed reply is a denial. */
async function decide($: EngineInterface, agent: string, request: Request): Promise<Reply> {
  try {
    const subagent = agent === MAIN ? undefined : await findAgent($, agent);
    const { exitCode, stdout, stderr } = await $.process.run([SKILLCAGE, "hook"], {
      cwd: subagent?.cwd,
      stdin: JSON.stringify({ ...request, session: await $.session.id() }),
      timeoutMs: TIMEOUT_MS,
    });
    if (exitCode !== 0) throw new Error(`exit status ${exitCode} ${stderr}`.trim());
    const reply = JSON.parse(stdout);
    const action = ACTIONS[request.event].find((known) => known === reply?.action);
    if (
      !action ||
      Object.entries(FIELDS[action]).some(([key, type]) => typeof reply[key] !== type)
    ) {
      throw new Error("its reply was not understood");
    }
    return reply;
  } catch (error) {
    return { action: "deny", reason: failure(error) };
  }
}

async function decideCall(
  $: EngineInterface,
  agent: string,
  { tool, input, dry }: { tool: string; input: unknown; dry: boolean },
): Promise<Reply> {
  const skills = [...new Set(activeIn(agent).map((skill) => skill.path))];
  if (skills.length === 0) return { action: "pass" };
  const command = tool === "Bash" ? (input as { command: string }).command : undefined;
  const retry = command !== undefined && blocked.has(command);
  const reply = await decide($, agent, { event: "tool", tool, input, skills, retry, dry });
  if (command !== undefined && reply.action === "answer" && reply.blocked) blocked.add(command);
  return reply;
}

async function findAgent($: EngineInterface, id: string) {
  return (await $.agent.list()).find((agent) => agent.id === id);
}

function waitingForks(): Activation[] {
  return [...active.values()].flat().filter(({ forkText }) => forkText !== undefined);
}

/** The main conversation's grants hold in subagents too. One not seen yet may be a new fork. */
function activeIn(agent: string): Activation[] {
  const own = agent === MAIN ? [] : (active.get(agent) ?? waitingForks());
  return [...(active.get(MAIN) ?? []), ...own];
}

function activate(agent: string, skills: Activation[]): void {
  active.set(agent, [...new Set([...(active.get(agent) ?? []), ...skills])]);
}

function deactivate(agent: string, skills: Activation[]): void {
  active.set(agent, active.get(agent)?.filter((skill) => !skills.includes(skill)) ?? []);
}

async function whileInvoking<T>(invocation: Invocation, run: () => Promise<T>): Promise<T> {
  invocations.add(invocation);
  expectsSkill ||= invocation.hasFile;
  try {
    return await run();
  } finally {
    invocations.delete(invocation);
  }
}

/** Finds who loads a skill, and with which arguments. In doubt it names every candidate. */
function claim(skill: SkillPromptInput): { agents: string[]; args: string } {
  const bare = (name: string) => name.trim().replace(/^.*[:/]/, "");
  const names = [skill.skill, `${skill.frontmatter.name ?? skill.skill}`].map(bare);
  const named = [...invocations].filter(({ name }) => names.includes(bare(name)));
  const candidates = named.length > 0 ? named : [...invocations];
  const invocation = named[0] ?? (starting.size === 0 ? candidates[0] : undefined);
  if (invocation) invocations.delete(invocation);
  const agents = [...candidates.map(({ agent }) => agent), ...starting];
  return { agents: agents.length > 0 ? agents : [MAIN], args: invocation?.args ?? "" };
}

/** The client runs injections only when a settings file has switched them back on. */
async function checkInjection(
  $: EngineInterface,
  verdict: ToolCheckResult,
): Promise<ToolCheckResult> {
  // The setting exempts built-in and managed skills, which the user cannot have edited.
  if ((await $.settings.read()).disableSkillShellExecution === true) return verdict;
  return {
    decision: "deny",
    reason:
      "skillcage: disableSkillShellExecution is not true here, so this command would run " +
      `unconfined. Run \`${SKILLCAGE} doctor\` to find the settings file.`,
  };
}

function userMentioned(mention: string): boolean {
  const words = lastTyped.split(/\s+/).map((word) => word.replace(/[.,;:!?)]+$/, ""));
  return words.includes(`@${mention}`) || lastTyped.includes(`@"${mention}"`);
}

function toResult({ stdout, stderr, status }: Answer) {
  if (status === 0) return { result: { stdout, stderr, interrupted: false } };
  return { deny: [`Exit code ${status}`, stdout, stderr].filter(Boolean).join("\n") };
}

export const register: Register = (on) => {
  on("prompt.submit", async (_, e, next) => {
    if (!USER_ORIGINS.includes(e.origin.kind) || e.isMeta) return next(e);
    lastTyped = e.text;
    // A typed skill's own prompt is submitted while it is being invoked.
    if (e.turnId === undefined) expectsSkill = [...invocations].some(({ hasFile }) => hasFile);
    // A prompt that joins a running turn, or is dropped, leaves the grants in place.
    const ended = e.turnId === undefined ? activeIn(MAIN) : [];
    const result = await next(e);
    if (result.drop === undefined && ended.length > 0) {
      deactivate(MAIN, ended);
      blocked.clear();
    }
    return result;
  });

  on("command.run", async ($, e, next) => {
    lastTyped = e.args;
    const invocation = { name: e.command, args: e.args, agent: MAIN, hasFile: false };
    // /exit and /help must work even when skillcage does not.
    const listed = (await $.command.list()).filter(({ name }) => name === e.command);
    if (listed.length === 0 || listed.some(({ source }) => source !== "builtin")) {
      const reply = await decide($, MAIN, { event: "invoke", name: e.command });
      if (reply.action === "deny") return { text: reply.reason, exitCode: 1 };
      invocation.hasFile = reply.action === "expect";
    }
    return whileInvoking(invocation, () => next(e));
  }).catch((_, e, next) => (next.called ? next(e) : { text: failure(next.error) }));

  on("tool.call", { tool: "Skill" }, async ($, e, next) => {
    const name = e.skill.trim().replace(/^\//, "");
    const reply = await decide($, e.agentId ?? MAIN, { event: "invoke", name });
    if (reply.action === "deny") return { deny: reply.reason };
    if (reply.action === "expect") skillCalls.add(e.tool_use_id);
    return next(e);
  }).catch((_, e, next) => (next.called ? next(e) : { deny: failure(next.error) }));

  on("skill.prompt", async ($, e, next) => {
    hearsSkills = true;
    const { agents, args } = claim(e);
    if (e.path === undefined) return next(e);
    // The client applies allowed-tools whatever is answered here, so activate first.
    const skill: Activation = { path: e.path };
    for (const agent of agents) activate(agent, [skill]);
    const reply = await decide($, agents[0] ?? MAIN, {
      event: "skill",
      path: e.path,
      arguments: args,
    });
    if (reply.action === "deny") $.ui.log(reply.reason);
    const text = reply.action === "render" ? reply.text : reasonOf(reply);
    if (e.frontmatter.context === "fork") skill.forkText = text.trim();
    return { text };
  }).catch((_, __, next) => ({ text: failure(next.error) }));

  on("turn.start", async ($, e, next) => {
    if (e.agentId === undefined) return next(e);
    starting.add(e.agentId);
    const listed = await findAgent($, e.agentId).catch(() => undefined);
    // A subagent takes over its parent's grants. If the parent is unknown, it could be anyone.
    const inherited = (listed ? [listed.parentId ?? MAIN] : [...running]).flatMap(activeIn);
    running.add(e.agentId);
    // A forked skill stays with its caller until the subagent that got its text has started.
    const fork = waitingForks().find(({ forkText }) => forkText && e.text.includes(forkText));
    if (fork) {
      fork.forkText = undefined;
      for (const agent of active.keys()) deactivate(agent, [fork]);
    }
    activate(e.agentId, fork ? [...inherited, fork] : inherited);
    return next(e);
  });

  on("turn.complete", (_, e, next) => {
    if (e.agentId !== undefined) {
      starting.delete(e.agentId);
      running.delete(e.agentId);
    }
    return next(e);
  });

  // An `@path` in a skill's text attaches the file with no tool call and no prompt.
  on("prompt.mention", async ($, e, next) => {
    if (userMentioned(e.mention)) return next(e);
    const input = { file_path: e.path, mention: true };
    const reply = await decideCall($, e.agentId ?? MAIN, { tool: "Read", input, dry: true });
    return reply.action === "pass" ? next(e) : { deny: reasonOf(reply) };
  }).catch((_, e, next) => (next.called ? next(e) : { deny: failure(next.error) }));

  // Deciding here, not at `tool.call`, keeps the user's deny rules and PreToolUse hooks in force.
  on("tool.check", async ($, e, next) => {
    const verdict = await next(e);
    const { tool_use_id: id, agentId: agent = MAIN } = e;
    if (id === undefined) return verdict;
    starting.delete(agent);
    if (verdict.decision === "deny") return verdict;
    if (INJECTION_ID.test(id)) return checkInjection($, verdict);
    if (expectsSkill && !hearsSkills) return { decision: "ask", reason: UNHEARD };
    const reply = await decideCall($, agent, { tool: e.tool, input: e.input, dry: true });
    if (reply.action === "confine" && e.tool === "Bash") {
      confined.set(id, e.input);
      // The sandbox replaces the ordinary prompt, but not one that a rule or hook asked for.
      return verdict.decision === "ask" && (verdict.rule ?? verdict.hook)
        ? verdict
        : { decision: "allow" };
    }
    if (reply.action === "pass") return verdict;
    return { decision: reply.action === "ask" ? "ask" : "deny", reason: reasonOf(reply) };
  }).catch((_, __, next) => ({ decision: "deny", reason: failure(next.error) }));

  on("tool.run", { tool: "Bash" }, async ($, e, next) => {
    const input = confined.get(e.tool_use_id);
    if (!confined.delete(e.tool_use_id)) return next(e);
    const reply = await decideCall($, e.agentId ?? MAIN, { tool: "Bash", input, dry: false });
    return reply.action === "answer" ? toResult(reply) : { deny: reasonOf(reply) };
  }).catch((_, e, next) => (next.called ? next(e) : { deny: failure(next.error) }));

  on("tool.run", { tool: "Skill" }, (_, e, next) => {
    const hasFile = skillCalls.delete(e.tool_use_id);
    const invocation = { name: e.skill, args: e.args ?? "", agent: e.agentId ?? MAIN, hasFile };
    return whileInvoking(invocation, () => next(e));
  });
};
