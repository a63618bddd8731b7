// Connects OpenCode to `skillcage hook opencode`, which makes every decision. A throw refuses a call.

import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";

const SKILLCAGE = "@SKILLCAGE@";
/** The version of the requests and replies. */
const PROTOCOL = 1;
/** Where an administrator deploys this file. */
const MANAGED = "/etc/skillcage/opencode/skillcage.js";

/** @typedef {{ sessionID: string }} InSession */

/**
 * @param {Record<string, unknown>} event
 * @returns {Record<string, unknown>} What changes in the tool's arguments.
 */
function decide(event) {
  const input = JSON.stringify({ ...event, protocol: PROTOCOL });
  const ran = spawnSync(SKILLCAGE, ["hook", "opencode"], { input, encoding: "utf8" });
  if (ran.status !== 0)
    throw new Error(ran.stderr || `${SKILLCAGE} did not run; see skillcage doctor`);
  return JSON.parse(ran.stdout);
}

/**
 * A search's result without the matches in these files.
 *
 * @param {string} output
 * @param {string[]} hidden
 */
function withoutMatchesIn(output, hidden) {
  let isHidden = false;
  const isShown = (/** @type {string} */ line) => {
    if (!line.startsWith(" ") && line.endsWith(":")) isHidden = hidden.includes(line.slice(0, -1));
    return !isHidden;
  };
  return output.split("\n").filter(isShown).join("\n");
}

/** @typedef {{ id: string, parentID?: string, title?: string }} SessionInfo */

/** @param {{ directory: string, client: { session: { list: () => Promise<{ data?: SessionInfo[] }> } } }} project */
export const Skillcage = async ({ directory: cwd, client }) => {
  // Two copies would each wrap every command.
  if (existsSync(MANAGED) && !import.meta.url.includes(MANAGED)) return {};
  /** The secret files that each running search would show, by call. @type {Map<string, string[]>} */
  const hiddenFrom = new Map();
  /** @type {Map<string, string[]>} */
  const parents = new Map();
  /** A subagent names its parent. A fork has only the title of the session that it came from. @param {string} id */
  const parentsOf = async (id) => {
    if (!parents.has(id)) {
      const sessions = (await client.session.list()).data ?? [];
      const own = sessions.find((session) => session.id === id);
      const original = own?.title?.match(/^(.*) \(fork #\d+\)$/)?.[1];
      const isParent = (/** @type {SessionInfo} */ other) =>
        other.id === own?.parentID || (original !== undefined && other.id !== id && other.title?.startsWith(original));
      parents.set(id, sessions.filter(isParent).map((other) => other.id));
    }
    return parents.get(id);
  };
  /** @type {string | undefined} */
  let typed;
  return {
    /** OpenCode runs a skill's `!` commands with no event before them, so skillcage becomes its shell.
     * @param {{ shell?: string }} config */
    config: async (config) => {
      // If skillcage fails, no such command runs.
      config.shell = "/bin/false";
      config.shell = String(decide({ session_id: "", cwd, is_start: true }).shell);
    },
    /** Only tool calls and the user's own commands get this. @param {unknown} _ @param {{ env: Record<string, string> }} output */
    "shell.env": async (_, { env }) => {
      env.SKILLCAGE_JUDGED = "1";
    },
    /** @param {{ command: string }} input */
    "command.execute.before": async ({ command }) => {
      typed = `/${command}`;
    },
    /** @param {InSession} input @param {{ parts: { text?: string }[] }} output */
    "chat.message": async ({ sessionID }, { parts }) => {
      // A command's text is the skill's, and must not pass for the user's words.
      decide({
        session_id: sessionID,
        parents: await parentsOf(sessionID),
        cwd,
        prompt: typed ?? parts.map(({ text }) => text).join(" "),
      });
      typed = undefined;
    },
    /** @param {InSession & { tool: string, callID: string }} input @param {{ args: Record<string, unknown> }} output */
    "tool.execute.before": async ({ sessionID, tool, callID }, { args }) => {
      const { hidden, ...changed } = decide({ session_id: sessionID, cwd, tool_name: tool, tool_input: args });
      if (Array.isArray(hidden)) hiddenFrom.set(callID, hidden);
      Object.assign(args, changed);
    },
    /** @param {{ callID: string }} input @param {{ output: string }} result */
    "tool.execute.after": async ({ callID }, result) => {
      const hidden = hiddenFrom.get(callID);
      if (hidden) result.output = withoutMatchesIn(result.output, hidden);
      hiddenFrom.delete(callID);
    },
  };
};
