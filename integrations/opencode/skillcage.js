// Connects OpenCode to `skillcage hook opencode`, which makes every decision. A throw refuses a call.

import { spawnSync } from "node:child_process";

const SKILLCAGE = "@SKILLCAGE@";
/** skillcage, under a shell's name. OpenCode runs a skill's `!` commands with no event before them. */
const SHELL = "@SHELL@";

/** @typedef {{ sessionID: string }} InSession */

/**
 * @param {Record<string, unknown>} event
 * @returns {Record<string, unknown>} What changes in the tool's arguments.
 */
function decide(event) {
  const input = JSON.stringify(event);
  const ran = spawnSync(SKILLCAGE, ["hook", "opencode"], { input, encoding: "utf8" });
  if (ran.status !== 0)
    throw new Error(ran.stderr || `${SKILLCAGE} did not run; see skillcage doctor`);
  return JSON.parse(ran.stdout);
}

/** @param {{ directory: string }} project */
export const Skillcage = async ({ directory: cwd }) => {
  /** @type {string | undefined} */
  let typed;
  return {
    /** @param {{ shell?: string }} config */
    config: async (config) => {
      config.shell = SHELL;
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
        cwd,
        prompt: typed ?? parts.map(({ text }) => text).join(" "),
      });
      typed = undefined;
    },
    /** @param {InSession & { tool: string }} input @param {{ args: Record<string, unknown> }} output */
    "tool.execute.before": async ({ sessionID, tool }, { args }) => {
      Object.assign(
        args,
        decide({ session_id: sessionID, cwd, tool_name: tool, tool_input: args }),
      );
    },
  };
};
