// Connects Claude Code to `skillcage hook`, which makes every decision and knows which skills are
// active. This module tells it what the client does, and carries out its replies.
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
/** The version of the requests and replies. */
const PROTOCOL = 1;
/** Ends the id under which the client checks an injection that it is about to run itself. */
const INJECTION_ID = /:preamble-\d+$/;
/** The origins of a prompt that the user sent. Such a prompt ends the grants of skills. */
const USER_ORIGINS = ["composer", "bridge", "sdk"];

const APPROVE = "skillcage-approve";
/** What a call names if it may be a skill's. It counts only when skillcage cannot be asked. */
const SKILL_PATH = /skills|plugins|skillcage/;
const MAX_UNSEEN_NOTES = 10;

type Request =
  | { event: "start" }
  | { event: "plugin"; name: string; root: string; provides: PluginProvides }
  | { event: "invoke" | "agent" | "approve"; name: string }
  | { event: "skill"; path: string; arguments: string }
  | { event: "message" | "report"; text: string }
  | ToolRequest;
type ToolRequest = {
  event: "tool";
  tool: string;
  input: unknown;
  stage: "call" | "check" | "run";
  mayEdit?: boolean;
};

type Question = { action: "question"; text: string; offersAlways: boolean; isForProject: boolean };
type Answer = {
  action: "answer";
  stdout: string;
  stderr: string;
  status: number;
  cd: string | null;
};
type Started = { action: "started"; id: string; output: string };
type Reply = { active?: string[]; state?: string; confinesAll?: boolean; prefix?: string } & (
  | { action: "pass" | "allow" | "expect" }
  | { action: "admit"; provides: PluginProvides; notice: string | null }
  | { action: "confine"; prompt: "skip" | "usual" | "needed" }
  | { action: "deny" | "ask"; reason: string; isFailure?: true }
  | { action: "exclude"; globs: string[] }
  | { action: "render"; text: string }
  | { action: "approval"; isGiven: boolean; notice: string }
  | { action: "ended"; status: number }
  | Answer
  | Started
);
/** One skillcage process. It stays after `confine`, to run the command, and after `started`. */
type Exchange = {
  next: (expected: Reply["action"][]) => Promise<Reply>;
  send: (message: unknown) => Promise<unknown>;
  interrupt: () => void;
  close: () => void;
};

/** The actions that may answer each event, and the fields that each action must have. */
const ACTIONS: Record<Request["event"], Reply["action"][]> = {
  start: ["pass"],
  plugin: ["admit"],
  invoke: ["pass", "expect"],
  agent: ["pass"],
  approve: ["approval"],
  skill: ["render"],
  message: ["pass"],
  report: ["pass"],
  tool: ["pass", "allow", "ask", "exclude", "confine"],
};
const FIELDS: Partial<Record<Reply["action"], Record<string, string>>> = {
  admit: { provides: "object" },
  confine: { prompt: "string" },
  deny: { reason: "string" },
  ask: { reason: "string" },
  exclude: { globs: "object" },
  render: { text: "string" },
  approval: { isGiven: "boolean", notice: "string" },
  answer: { stdout: "string", stderr: "string", status: "number" },
  started: { id: "string", output: "string" },
};

/** A skill on its way to `skill.prompt`, which is told neither the arguments nor the agent. */
type Invocation = { name: string; args: string; agent?: string; hasFile: boolean };

const invocations = new Set<Invocation>();
/** The calls that skillcage is to run once the client has allowed them, by call id. */
const confined = new Map<string, Exchange>();
/** The ids of Skill calls that name a skill with a file. The client may yet refuse them. */
const skillCalls = new Set<string | undefined>();
/** The ids of other calls that the user was warned about. The log gets those that then run. */
const warned = new Set<string>();
/** The ids of the shell commands that skillcage leaves alone. The log gets those too. */
const passed = new Set<string>();
/** The commands in the background, by task id. */
const tasks = new Map<string, Exchange>();
/** The folders of the plugins that the client has loaded. */
const plugins = new Set<string>();
/** What nobody has been there to see. It goes below the run's answer. */
const unseen = new Set<string>();
/** The `cd` that this module is having the client run. */
let ownCommand: string | undefined;
/** The skills that skillcage last said were active. */
let lastActive: string[] = [];
/** Whether skillcage last said that it confines every command. */
let confinesAll: boolean | undefined;
/** Whether a skill has loaded that skillcage has not heard of. */
let hasUnknownSkill = false;
/** The session whose row has been found or written. */
let markedSession: string | undefined;
let hasPerson = false;
let isAutoMode = false;
let isRunningCommand = false;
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
async function ask($: EngineInterface, question: Question): Promise<string> {
  const always = question.isForProject ? "Always, in this project" : "Always, for this version";
  const options = question.offersAlways ? ["No", "Yes, this once", always] : ["No", "Yes"];
  const label = await $.ui.ask(question.text, { header: "skillcage", options }).catch(() => "No");
  return ["no", "once", "always"][options.indexOf(label)] ?? "no";
}

async function open($: EngineInterface, cwd: string | undefined): Promise<Exchange> {
  const { token } = await $.process.open({ argv: [SKILLCAGE, "hook"], cwd });
  const close = () => void $.process.close({ token }).catch(() => undefined);
  const interrupt = () => void $.process.signal({ token, signal: "SIGTERM" }).catch(close);
  const send = (message: unknown) => $.process.send({ token, text: `${JSON.stringify(message)}\n` });
  let [stdout, stderr] = ["", ""];

  async function nextLine(): Promise<string> {
    let end;
    while ((end = stdout.indexOf("\n")) < 0) {
      const piece = await $.process.read({ token });
      if ("exit" in piece) throw new Error(`it ended without a reply ${stderr}`.trim());
      if ("text" in piece && piece.stream === "stdout") stdout += piece.text;
      else if ("text" in piece) stderr += piece.text;
    }
    const line = stdout.slice(0, end);
    stdout = stdout.slice(end + 1);
    return line;
  }

  /** Answers the questions that come first. Anything but a well-formed reply throws. */
  async function next(expected: Reply["action"][]): Promise<Reply> {
    for (;;) {
      const message = JSON.parse(await nextLine());
      if (message?.action === "question") {
        await send(await ask($, message));
        continue;
      }
      const fields = Object.entries(FIELDS[(message as Reply).action] ?? {});
      const isExpected = message.action === "deny" || expected.includes(message.action);
      if (isExpected && fields.every(([key, type]) => typeof message[key] === type)) return message;
      throw new Error("its reply was not understood");
    }
  }

  return { next, send, interrupt, close };
}

/** The session that this one was forked from, until this one has a row of its own.
 * The client wants the name of a row spelled out in each call. */
async function parentOf($: EngineInterface, session: string): Promise<string | undefined> {
  if (markedSession === session) return undefined;
  const rows = await $.session.messages({ name: "skillcage.session" });
  if (!Array.isArray(rows)) throw new Error("the conversation cannot be read");
  const last = (rows.at(-1)?.data as { session?: string } | undefined)?.session;
  if (last === session) markedSession = session;
  return last === session ? undefined : last;
}

async function showActive($: EngineInterface, session: string, names: string[]): Promise<void> {
  lastActive = names;
  if (names.length === 0 || markedSession === session) return;
  markedSession = session;
  await $.session.append({
    message: { type: "system", name: "skillcage.session", content: [], data: { session } },
  });
}

/** Puts one request to skillcage. Any failure is a denial. `keep` gets the process after `confine`. */
async function decide(
  $: EngineInterface,
  agent: string | undefined,
  request: Request,
  keep?: (exchange: Exchange) => void,
): Promise<Reply> {
  let exchange: Exchange | undefined;
  try {
    const cwd = agent && (await $.agent.list()).find(({ id }) => id === agent)?.cwd;
    const present = await $.env.get("CLAUDE_CODE_SHELL_PREFIX");
    const otherPrefix = present && !present.endsWith("/skillcage-shell-prefix");
    const prefix = otherPrefix ? "taken" : "available";
    // Plugins load before there is a session.
    const session = request.event === "plugin" ? "" : await $.session.id();
    const place = session ? { sessionRoot: await $.session.root(), parent: await parentOf($, session) } : {};
    const client = { plugins: [...plugins], isSubagent: agent !== undefined, hasPerson, prefix };
    exchange = await open($, cwd);
    await exchange.send({ ...request, ...place, session, protocol: PROTOCOL, ...client });
    const reply = await exchange.next(ACTIONS[request.event]);
    // The client starts hooks and servers through this. It is set only once one needs it.
    if (reply.prefix && !otherPrefix) {
      const set = await $.env.set("CLAUDE_CODE_SHELL_PREFIX", reply.prefix);
      if (set.deny !== undefined) throw new Error(set.deny);
    }
    confinesAll = reply.confinesAll ?? confinesAll;
    if (session && reply.state) $.ui.status(reply.state);
    if (session && reply.active) await showActive($, session, reply.active);
    if (reply.action === "confine" && keep) {
      keep(exchange);
      exchange = undefined;
    }
    return reply;
  } catch (error) {
    return { action: "deny", reason: failure(error), isFailure: true };
  } finally {
    exchange?.close();
  }
}

/** A rule that allows the edit may be a skill's own, so only the mode counts. */
async function mayEditUnasked($: EngineInterface): Promise<boolean> {
  const input = { file_path: `${await $.session.root()}/any-new-file.txt`, content: "" };
  const verdict = await $.tool.check({ tool: "Write", input });
  if (verdict.rule ?? verdict.hook) return false;
  return verdict.decision === "allow" || (isAutoMode && verdict.decision === "ask");
}

async function decideCall(
  $: EngineInterface,
  agent: string | undefined,
  call: Omit<ToolRequest, "event">,
  keep?: (exchange: Exchange) => void,
): Promise<Reply> {
  if (hasUnknownSkill) {
    return { action: "deny", reason: failure({ message: "it has not heard of an active skill" }) };
  }
  const mayEdit = await mayEditUnasked($).catch(() => false);
  const reply = await decide($, agent, { event: "tool", ...call, mayEdit }, keep);
  // A broken skillcage must not stop work that has nothing to do with skills.
  // Until it has said otherwise, an administrator's policy may be about every command.
  const mustHold = call.tool === "Bash" && (confinesAll ?? $.plugin.root.startsWith("/etc/"));
  const isUnrelated =
    !mustHold && lastActive.length === 0 && !SKILL_PATH.test(JSON.stringify(call.input));
  return "isFailure" in reply && isUnrelated ? { action: "pass" } : reply;
}

/** Has skillcage run the command that it has judged. */
async function runConfined(exchange: Exchange, stop: AbortSignal): Promise<Reply> {
  let reply: Reply | undefined;
  try {
    stop.addEventListener("abort", exchange.interrupt);
    await exchange.send("run");
    return (reply = await exchange.next(["pass", "answer", "started"]));
  } finally {
    stop.removeEventListener("abort", exchange.interrupt);
    if (reply?.action !== "started") exchange.close();
  }
}

/** Tells the model when a command in the background has ended. */
async function follow($: EngineInterface, { id, output }: Started, task: Exchange): Promise<void> {
  tasks.set(id, task);
  const reply = await task.next(["ended"]).catch(() => undefined);
  task.close();
  const ending = reply?.action === "ended" ? `ended with code ${reply.status}` : "failed";
  const text = `The background command ${id} has ${ending}. Its output is in ${output}`;
  await $.session.append({ message: { type: "user", content: [{ type: "text", text }] } });
}

/** The client keeps the directory that its own shell ends in. */
async function changeDirectory($: EngineInterface, command: string): Promise<void> {
  ownCommand = command;
  await $.tool.call({ tool: "Bash", command }).catch(() => undefined);
  ownCommand = undefined;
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

/** Finds who loads a skill, and with which arguments. A subagent's preloaded skill has neither. */
function claim(skill: SkillPromptInput): Invocation | undefined {
  const bare = (name: string) => name.trim().replace(/^.*[:/]/, "");
  const names = [skill.skill, `${skill.frontmatter.name ?? skill.skill}`].map(bare);
  const invocation = [...invocations].find(({ name }) => names.includes(bare(name)));
  if (invocation) invocations.delete(invocation);
  return invocation;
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
  const line = text.replace(/^skillcage: /, "");
  $.ui.log(line);
  if (!hasPerson && unseen.size < MAX_UNSEEN_NOTES) unseen.add(line);
}

function forget(id: string | undefined): void {
  if (id === undefined) return;
  passed.delete(id);
  confined.get(id)?.close();
  confined.delete(id);
}

/** Gives what the user is told. */
async function approve($: EngineInterface, name: string): Promise<string> {
  const reply = await decide($, undefined, { event: "approve", name });
  if (reply.action !== "approval") return reasonOf(reply);
  // The client takes no command from inside another.
  const reload = () => void $.command.run({ command: "reload-plugins" }).catch(() => undefined);
  if (reply.isGiven) $.clock.after(100, reload);
  return reply.notice;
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
    const reply = await decide($, undefined, {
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

  on("session.start", async ($, e, next) => {
    hasPerson = e.isInteractive;
    const reply = await decide($, undefined, { event: "start" });
    if (reply.action === "deny") $.ui.status("failing, see `skillcage doctor`");
    const description = "Approve a plugin, so that its hooks and servers start, confined";
    await $.command.register({ name: APPROVE, description, argumentHint: "PLUGIN" });
    return next(e);
  });

  on("classic.UserPromptSubmit", (_, e, next) => {
    isAutoMode = e.permission_mode === "auto";
    return next(e);
  });

  on("session.compact", async (_, e, next) => {
    const result = await next(e);
    markedSession = undefined;
    return result;
  });

  on("prompt.submit", async ($, e, next) => {
    if (!USER_ORIGINS.includes(e.origin.kind) || e.isMeta) return next(e);
    lastTyped = e.text;
    // A typed skill's own prompt is submitted while it is being invoked.
    if (e.turnId === undefined) expectsSkill = [...invocations].some(({ hasFile }) => hasFile);
    if (isRunningCommand) return next(e);
    hasUnknownSkill = false;
    // A prompt that joins a running turn leaves the skills' own rules in place.
    if (e.turnId === undefined || e.text.startsWith("skillcage done")) {
      await decide($, undefined, { event: "message", text: e.text });
    }
    return next(e);
  });

  on("command.run", async ($, e, next) => {
    if (e.command === APPROVE) return { text: await approve($, e.args.trim()) };
    lastTyped = e.args;
    const invocation = { name: e.command, args: e.args, hasFile: false };
    // /exit and /help must work even when skillcage does not.
    const listed = (await $.command.list()).filter(({ name }) => name === e.command);
    if (listed.length === 0 || listed.some(({ source }) => source !== "builtin")) {
      await decide($, undefined, { event: "message", text: "" });
      const reply = await decide($, undefined, { event: "invoke", name: e.command });
      if (reply.action === "deny")
        return { text: reply.reason.replace(/^skillcage: /, ""), exitCode: 1 };
      invocation.hasFile = reply.action === "expect";
    }
    isRunningCommand = true;
    return whileInvoking(invocation, () => next(e)).finally(() => (isRunningCommand = false));
  }).catch((_, e, next) => (next.called ? next(e) : { text: failure(next.error) }));

  on("tool.call", { tool: "Skill" }, async ($, e, next) => {
    const name = e.skill.trim().replace(/^\//, "");
    const reply = await decide($, e.agentId, { event: "invoke", name });
    if (reply.action === "deny") return { deny: reply.reason };
    if (reply.action === "expect") skillCalls.add(e.tool_use_id);
    return next(e);
  }).catch((_, e, next) => (next.called ? next(e) : { deny: failure(next.error) }));

  on("agent.spawn", async ($, e, next) => {
    const reply = await decide($, undefined, { event: "agent", name: e.subagentType });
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
      task.interrupt();
      return {
        result: { message: "Stopped.", task_id: `${input.task_id}`, task_type: "local_bash" },
      };
    }
    if (input.tool === "Bash") {
      // A call that the client refuses after its check leaves a process waiting.
      return next(e).finally(() => forget(e.tool_use_id));
    }
    if (input.tool !== "Grep") return next(e);
    const reply = await decideCall($, e.agentId, { tool: "Grep", input, stage: "call" });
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
    const invocation = claim(e);
    if (e.path === undefined) return next(e);
    const request = { event: "skill", path: e.path, arguments: invocation?.args ?? "" } as const;
    const reply = await decide($, invocation?.agent, request);
    if (reply.action === "render") return { text: reply.text };
    // The client applies allowed-tools whatever is answered here.
    const known = await decide($, undefined, { event: "invoke", name: "" });
    hasUnknownSkill ||= !known.active?.length;
    tell($, reasonOf(reply));
    return { text: reasonOf(reply) };
  }).catch((_, __, next) => {
    hasUnknownSkill = true;
    return { text: failure(next.error) };
  });

  on("turn.complete", async ($, e, next) => {
    const result = await next(e);
    if (e.agentId !== undefined || hasPerson || unseen.size === 0) return result;
    const notes = [...unseen].map((note) => `skillcage: ${note}`);
    unseen.clear();
    await decide($, undefined, { event: "report", text: notes.join("\n") });
    return { ...result, text: [result.text, ...notes].join("\n") };
  });

  // An `@path` in a skill's text attaches the file with no tool call and no prompt.
  on("prompt.mention", async ($, e, next) => {
    if (userMentioned(e.mention)) return next(e);
    const input = { file_path: e.path, mention: true };
    const reply = await decideCall($, e.agentId, { tool: "Read", input, stage: "check" });
    return ["pass", "allow"].includes(reply.action) ? next(e) : { deny: reasonOf(reply) };
  }).catch((_, e, next) => (next.called ? next(e) : { deny: failure(next.error) }));

  // Deciding here, not at `tool.call`, keeps the user's deny rules and PreToolUse hooks in force.
  on("tool.check", async ($, e, next) => {
    const verdict = await next(e);
    const { tool_use_id: id, agentId: agent } = e;
    if (id === undefined) return verdict;
    if (verdict.decision === "deny") return verdict;
    if (INJECTION_ID.test(id)) return checkInjection($, verdict);
    if (expectsSkill && !hearsSkills) return { decision: "ask", reason: UNHEARD };
    const { command } = e.input as { command?: string };
    if (next.origin.plugin === $.plugin.name && (e.tool !== "Bash" || command === ownCommand)) {
      return e.tool === "Bash" ? { decision: "allow" } : verdict;
    }
    forget(id);
    const call = { tool: e.tool, input: e.input, stage: "check" } as const;
    const reply = await decideCall($, agent, call, (exchange) => confined.set(id, exchange));
    // The sandbox replaces the ordinary prompt, but not one that a rule or hook asked for.
    const isWanted = verdict.decision === "ask" && (verdict.rule ?? verdict.hook);
    if (reply.action === "allow") return isWanted ? verdict : { decision: "allow" };
    if (reply.action === "confine" && e.tool === "Bash") {
      if (reply.prompt === "needed")
        return { decision: "ask", reason: "skillcage: your policy asks before this" };
      return reply.prompt === "skip" && !isWanted ? { decision: "allow" } : verdict;
    }
    if (reply.action === "pass" && e.tool === "Bash" && reply.active) passed.add(id);
    if (reply.action === "pass") return verdict;
    if (!hasPerson) tell($, reasonOf(reply));
    if (reply.action !== "ask") return { decision: "deny", reason: reasonOf(reply) };
    warned.add(id);
    // Where the client would ask anyway, its dialog leaves the reason out.
    if (verdict.decision === "ask") tell($, reply.reason);
    return { decision: "ask", reason: reply.reason };
  }).catch((_, __, next) => ({ decision: "deny", reason: failure(next.error) }));

  on("tool.run", async ($, e, next) => {
    const { tool_use_id: id, agentId: agent } = e;
    const exchange = confined.get(id);
    confined.delete(id);
    if (!exchange && !warned.delete(id) && !passed.delete(id)) return next(e);
    const reply = exchange
      ? await runConfined(exchange, next.signal)
      : await decide($, agent, { event: "tool", tool: e.tool, input: e, stage: "run" });
    if (reply.action === "pass") return next(e);
    if (reply.action === "started" && exchange) {
      follow($, reply, exchange).catch(() => undefined);
      return toResult(reply);
    }
    if (reply.action !== "answer") {
      if (!hasPerson) tell($, reasonOf(reply));
      return { deny: reasonOf(reply) };
    }
    const notes = reply.stderr.match(/^\[skillcage: .*|^skillcage: .*\bheld\b.*/gm) ?? [];
    if (!hasPerson) notes.forEach((note) => tell($, note.replace(/^\[(.*)\]$/, "$1")));
    if (reply.cd && agent === undefined) await changeDirectory($, reply.cd);
    return toResult(reply);
  }).catch((_, e, next) => (next.called ? next(e) : { deny: failure(next.error) }));

  on("tool.run", { tool: "Skill" }, (_, e, next) => {
    const hasFile = skillCalls.delete(e.tool_use_id);
    const invocation = { name: e.skill, args: e.args ?? "", agent: e.agentId, hasFile };
    return whileInvoking(invocation, () => next(e));
  });
};
