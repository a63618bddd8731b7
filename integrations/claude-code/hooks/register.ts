// Connects Claude Code to `skillcage hook`, which makes every decision. This module owns only what
// the client alone can know: which skills are active in which agent, and how to carry out a reply.
//
// The client skips a handler that throws, so each guard has a `.catch` that refuses.

import type {
  EngineInterface,
  PluginProvides,
  Register,
  SkillPromptInput,
  ToolCheckResult,
} from "claude-code";

const SKILLCAGE: string = "@SKILLCAGE@";
/** Stands for the agent id of the main conversation, which has none. */
const MAIN = "";
/** Ends the id under which the client checks an injection that it is about to run itself. */
const INJECTION_ID = /:preamble-\d+$/;
/** The origins of a prompt that the user sent. Such a prompt ends the grants of skills. */
const USER_ORIGINS = ["composer", "bridge", "sdk"];

/** The user ends every skill by saying this. */
const DONE = "skillcage done";
/** What a command names if it may be a skill's. It counts only when skillcage cannot be asked. */
const SKILL_PATH = /skills|plugins|skillcage/;
const LABELS = { no: "No", once: "Yes, this once", always: "Always, for this version" };

type Stage = "call" | "check" | "run";
type Request =
  | { event: "plugin"; name: string; root: string; provides: PluginProvides }
  | { event: "invoke" | "agent"; name: string }
  | { event: "skill"; path: string; arguments: string; reader: "conversation" | "subagent" }
  | { event: "done" }
  | {
      event: "tool";
      tool: string;
      input: unknown;
      skills: string[];
      plugins: string[];
      stage: Stage;
    };

type Question = { action: "question"; text: string; offersAlways: boolean };
type Answer = {
  action: "answer";
  owner: string;
  stdout: string;
  stderr: string;
  status: number;
  cd?: string;
};
type Started = { action: "started"; owner: string; id: string; output: string };
type Reply = { active?: string[]; prefix?: string } & (
  | { action: "pass" | "expect" }
  | { action: "admit"; provides: PluginProvides; notice?: string }
  | { action: "confine"; prompt: "skip" | "usual" | "needed" }
  | { action: "deny" | "ask"; reason: string; isFailure?: true }
  | { action: "exclude"; globs: string[] }
  | { action: "render"; text: string }
  | Answer
  | Started
);
type Child = Awaited<ReturnType<EngineInterface["process"]["open"]>>["token"];

/** The actions that may answer each event, and the fields that each action must have. */
const ACTIONS: Record<Request["event"], Reply["action"][]> = {
  plugin: ["admit", "deny"],
  invoke: ["pass", "expect", "deny"],
  agent: ["pass", "deny"],
  skill: ["render", "deny"],
  done: ["pass", "deny"],
  tool: ["pass", "deny", "ask", "exclude", "confine", "answer", "started"],
};
const FIELDS: Partial<Record<Reply["action"], Record<string, string>>> = {
  admit: { provides: "object" },
  confine: { prompt: "string" },
  deny: { reason: "string" },
  ask: { reason: "string" },
  exclude: { globs: "object" },
  render: { text: "string" },
  answer: { stdout: "string", stderr: "string", status: "number" },
  started: { id: "string", output: "string" },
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
/** The ids of other calls that the user was warned about. The log gets those that then run. */
const warned = new Set<string>();
/** The skillcage processes of commands in the background, by task id. */
const tasks = new Map<string, Child>();
/** The folders of the plugins that the client has loaded. */
const plugins = new Set<string>();
/** The `cd` that this module is having the client run. */
let ownCommand: string | undefined;
/** The skills that skillcage last said were active. Unknown at first, since a resumed one may be. */
let lastActive: string[] | undefined;
let hasPerson = false;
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

/** With nobody to ask, or with any other words, the answer is no. */
async function ask($: EngineInterface, { text, offersAlways }: Question): Promise<string> {
  const options = offersAlways ? Object.values(LABELS) : [LABELS.no, "Yes"];
  const label = await $.ui.ask(text, { header: "skillcage", options }).catch(() => LABELS.no);
  if (label === LABELS.always) return "always";
  return label === LABELS.once || label === "Yes" ? "once" : "no";
}

/** Gives skillcage's replies, and answers the questions among them. */
async function* replies($: EngineInterface, token: Child): AsyncGenerator<Reply, never> {
  let [stdout, stderr] = ["", ""];
  for (;;) {
    const end = stdout.indexOf("\n");
    if (end >= 0) {
      const message = JSON.parse(stdout.slice(0, end));
      stdout = stdout.slice(end + 1);
      if (message?.action !== "question") yield message;
      else await $.process.send({ token, text: `"${await ask($, message)}"\n` });
      continue;
    }
    const piece = await $.process.read({ token });
    if ("exit" in piece) throw new Error(`it ended without a reply ${stderr}`.trim());
    if ("text" in piece && piece.stream === "stdout") stdout += piece.text;
    else if ("text" in piece) stderr += piece.text;
  }
}

/** Puts one request to skillcage. Anything but a well-formed reply is a denial. */
async function decide(
  $: EngineInterface,
  agent: string,
  request: Request,
  stop?: AbortSignal,
): Promise<Reply> {
  try {
    const cwd = agent === MAIN ? undefined : (await findAgent($, agent))?.cwd;
    const present = await $.env.get("CLAUDE_CODE_SHELL_PREFIX");
    const otherPrefix = present && !present.endsWith("/skillcage-shell-prefix");
    const prefix = otherPrefix ? "taken" : "available";
    const session = request.event === "plugin" ? "" : await $.session.id();
    const { token } = await $.process.open({ argv: [SKILLCAGE, "hook"], cwd });
    const close = () => $.process.close({ token }).catch(() => undefined);
    const interrupt = () => void $.process.signal({ token, signal: "SIGTERM" }).catch(close);
    const stream = replies($, token);
    let reply: Reply | undefined;
    try {
      stop?.addEventListener("abort", interrupt);
      await $.process.send({
        token,
        text: `${JSON.stringify({ ...request, session, hasPerson, prefix })}\n`,
      });
      reply = (await stream.next()).value;
    } finally {
      stop?.removeEventListener("abort", interrupt);
      if (reply?.action !== "started") void close();
    }
    const fields = Object.entries(FIELDS[reply.action] ?? {});
    const given: Record<string, unknown> = reply;
    if (
      !ACTIONS[request.event].includes(reply.action) ||
      fields.some(([key, type]) => typeof given[key] !== type)
    ) {
      throw new Error("its reply was not understood");
    }
    if (reply.action === "started") {
      tasks.set(reply.id, token);
      void stream.next().then(close, close);
    }
    // The client starts hooks and servers through this. It is set only once one needs it.
    if (reply.prefix && !otherPrefix) {
      const set = await $.env.set("CLAUDE_CODE_SHELL_PREFIX", reply.prefix);
      if (set.deny !== undefined) throw new Error(set.deny);
    }
    return reply;
  } catch (error) {
    return { action: "deny", reason: failure(error), isFailure: true };
  }
}

async function decideCall(
  $: EngineInterface,
  agent: string,
  call: { tool: string; input: unknown; stage: Stage },
  stop?: AbortSignal,
): Promise<Reply> {
  const skills = [...new Set(activeIn(agent).map((skill) => skill.path))];
  const isIdle = skills.length === 0 && !lastActive?.length;
  if (isIdle && lastActive && call.tool !== "Bash") return { action: "pass" };
  const reply = await decide(
    $,
    agent,
    { event: "tool", ...call, skills, plugins: [...plugins] },
    stop,
  );
  if (reply.active) showActive($, reply.active);
  // A broken skillcage must not stop work that has nothing to do with skills.
  const isUnrelated =
    isIdle && call.stage !== "run" && !SKILL_PATH.test(JSON.stringify(call.input));
  return "isFailure" in reply && isUnrelated ? { action: "pass" } : reply;
}

function showActive($: EngineInterface, names?: string[]): void {
  lastActive = names;
  $.ui.status(names?.length ? `on, confining ${names.join(", ")}` : "on");
}

/** The client keeps the directory that its own shell ends in. */
async function changeDirectory($: EngineInterface, command: string): Promise<void> {
  ownCommand = command;
  await $.tool.call({ tool: "Bash", command }).catch(() => undefined);
  ownCommand = undefined;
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

function toResult(reply: Answer | Started) {
  if (reply.action === "started") {
    const stdout = `Running in the background with ID ${reply.id}. Its output goes to ${reply.output}`;
    return { result: { stdout, stderr: "", interrupted: false } };
  }
  const { stdout, stderr, status } = reply;
  if (status === 0) return { result: { stdout, stderr, interrupted: false } };
  return { deny: [`Exit code ${status}`, stdout, stderr].filter(Boolean).join("\n") };
}

/** The client puts the mod's name before each line. */
function tell($: EngineInterface, text: string): void {
  $.ui.log(text.replace(/^skillcage: /, ""));
}

export const register: Register = (on) => {
  on("plugin.register", async ($, e, next) => {
    if (e.root === "builtin" || e.root === $.plugin.root) return next(e);
    plugins.add(e.root);
    // A part that the client has not listed cannot be kept out alone.
    const unread = e.unread.filter((kind) => /hooks|Servers|monitors/.test(kind));
    if (unread.length > 0) {
      tell($, `${e.name} is not loaded, since its ${unread.join(" and ")} cannot be read`);
      return { refuse: "skillcage cannot see all that it would start" };
    }
    const reply = await decide($, MAIN, {
      event: "plugin",
      name: e.name,
      root: e.root,
      provides: e.provides,
    });
    const notice = reply.action === "admit" ? reply.notice : reasonOf(reply);
    if (notice) tell($, notice);
    return reply.action === "admit"
      ? next({ ...e, provides: reply.provides })
      : { refuse: reasonOf(reply) };
  }).catch((_, e, next) => (next.called ? next(e) : { refuse: failure(next.error) }));

  on("session.start", ($, e, next) => {
    hasPerson = e.isInteractive;
    showActive($);
    return next(e);
  });

  on("prompt.submit", async ($, e, next) => {
    if (!USER_ORIGINS.includes(e.origin.kind) || e.isMeta) return next(e);
    if (e.text.trim() === DONE && invocations.size === 0) await decide($, MAIN, { event: "done" });
    // The conversation may be another by now, after /resume or /clear.
    lastActive = lastActive?.length ? lastActive : undefined;
    lastTyped = e.text;
    // A typed skill's own prompt is submitted while it is being invoked.
    if (e.turnId === undefined) expectsSkill = [...invocations].some(({ hasFile }) => hasFile);
    // A prompt that joins a running turn, or is dropped, leaves the grants in place.
    const ended = e.turnId === undefined ? activeIn(MAIN) : [];
    const result = await next(e);
    if (result.drop === undefined) deactivate(MAIN, ended);
    return result;
  });

  on("command.run", async ($, e, next) => {
    lastTyped = e.args;
    const invocation = { name: e.command, args: e.args, agent: MAIN, hasFile: false };
    // /exit and /help must work even when skillcage does not.
    const listed = (await $.command.list()).filter(({ name }) => name === e.command);
    if (listed.length === 0 || listed.some(({ source }) => source !== "builtin")) {
      const reply = await decide($, MAIN, { event: "invoke", name: e.command });
      if (reply.action === "deny")
        return { text: reply.reason.replace(/^skillcage: /, ""), exitCode: 1 };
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

  on("agent.spawn", async ($, e, next) => {
    const reply = await decide($, MAIN, { event: "agent", name: e.subagentType });
    // Without skillcage, nobody knows whether an agent from a file has hooks.
    const isBuiltIn = ["general-purpose", "Explore", "Plan"].includes(e.subagentType);
    return reply.action === "deny" && !(reply.isFailure && isBuiltIn)
      ? { deny: reply.reason }
      : next(e);
  }).catch((_, e, next) => (next.called ? next(e) : { deny: failure(next.error) }));

  on("tool.call", async ($, e, next) => {
    const input: Record<string, unknown> = e;
    const task = input.tool === "TaskStop" ? tasks.get(`${input.task_id}`) : undefined;
    if (task) {
      await $.process.signal({ token: task, signal: "SIGTERM" }).catch(() => undefined);
      return {
        result: { message: "Stopped.", task_id: `${input.task_id}`, task_type: "local_bash" },
      };
    }
    if (input.tool !== "Grep") return next(e);
    const reply = await decideCall($, e.agentId ?? MAIN, { tool: "Grep", input, stage: "call" });
    if (reply.action === "deny") return { deny: reply.reason };
    const globs = reply.action === "exclude" ? reply.globs : [];
    return next(
      globs.length > 0
        ? Object.assign({ ...e }, { glob: [input.glob ?? "", ...globs].join(" ") })
        : e,
    );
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
      reader:
        agents.includes(MAIN) && e.frontmatter.context !== "fork" ? "conversation" : "subagent",
    });
    showActive($, [...new Set([...(lastActive ?? []), e.skill])]);
    if (reply.action === "deny") tell($, reply.reason);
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
    const reply = await decideCall($, e.agentId ?? MAIN, { tool: "Read", input, stage: "check" });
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
    const { command } = e.input as { command?: string };
    if (next.origin.plugin === $.plugin.name && (e.tool !== "Bash" || command === ownCommand)) {
      return e.tool === "Bash" ? { decision: "allow" } : verdict;
    }
    const reply = await decideCall($, agent, { tool: e.tool, input: e.input, stage: "check" });
    if (reply.action === "confine" && e.tool === "Bash") {
      confined.set(id, e.input);
      if (reply.prompt === "needed")
        return { decision: "ask", reason: "skillcage: your policy asks before this" };
      // The sandbox replaces the ordinary prompt, but not one that a rule or hook asked for.
      const isWanted = verdict.decision === "ask" && (verdict.rule ?? verdict.hook);
      return reply.prompt === "skip" && !isWanted ? { decision: "allow" } : verdict;
    }
    if (reply.action === "pass") return verdict;
    if (reply.action !== "ask") return { decision: "deny", reason: reasonOf(reply) };
    warned.add(id);
    // Where the client would ask anyway, its dialog leaves the reason out.
    if (verdict.decision === "ask") tell($, reply.reason);
    return { decision: "ask", reason: reply.reason };
  }).catch((_, __, next) => ({ decision: "deny", reason: failure(next.error) }));

  on("tool.run", async ($, e, next) => {
    const { tool_use_id: id, agentId: agent = MAIN } = e;
    const input = confined.get(id) ?? e;
    if (!confined.delete(id) && !warned.delete(id)) return next(e);
    const reply = await decideCall($, agent, { tool: e.tool, input, stage: "run" }, next.signal);
    if (reply.action === "pass") return next(e);
    if (reply.action !== "answer" && reply.action !== "started") return { deny: reasonOf(reply) };
    const notes = reply.action === "answer" ? reply.stderr.match(/^\[skillcage: .*/gm) : [];
    tell($, [`ran confined, for ${reply.owner}`, ...(notes ?? []).slice(0, 3)].join("\n"));
    if (reply.action === "answer" && reply.cd && agent === MAIN) await changeDirectory($, reply.cd);
    return toResult(reply);
  }).catch((_, e, next) => (next.called ? next(e) : { deny: failure(next.error) }));

  on("tool.run", { tool: "Skill" }, (_, e, next) => {
    const hasFile = skillCalls.delete(e.tool_use_id);
    const invocation = { name: e.skill, args: e.args ?? "", agent: e.agentId ?? MAIN, hasFile };
    return whileInvoking(invocation, () => next(e));
  });
};
