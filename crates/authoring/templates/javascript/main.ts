// The component's export: sets up what a Node script expects, runs the script, and then its timers.

import host from "skillcage:helper/process";
import environment from "wasi:cli/environment@0.2.12";

import { Buffer } from "./buffer.ts";
import { process } from "./process.ts";
import { QueuedPromise, queueMicrotask, runJobs } from "./promise.ts";

declare const SCRIPT_NAME: string;
declare const HAS_REAL_CLOCK: boolean;

let [now, timers] = [0, [] as { due: number; task: () => void }[]];

/** Time only orders the timers. Nothing waits. */
function setTimer(task: (...values: unknown[]) => void, delay = 0, ...values: unknown[]): object {
  const timer = { due: now + delay, task: () => task(...values) };
  timers.splice(timers.findLastIndex((other) => other.due <= timer.due) + 1, 0, timer);
  return timer;
}

function inspect(value: unknown): string {
  if (typeof value === "string") return `'${value}'`;
  if (value instanceof Error) return `${String(value)}\n${value.stack ?? ""}`.trimEnd();
  if (typeof value !== "object" || value === null) return String(value);
  const field = ([key, inner]: [string, unknown]) =>
    `${/^[A-Za-z_$][\w$]*$/.test(key) ? key : `'${key}'`}: ${inspect(inner)}`;
  const [open, close, items] = Array.isArray(value)
    ? ["[", "]", value.map(inspect)]
    : ["{", "}", Object.entries(value).map(field)];
  return items.length > 0 ? `${open} ${items.join(", ")} ${close}` : open + close;
}

function printer(stream: { write(text: string): boolean }) {
  const shown = (value: unknown) => (typeof value === "string" ? value : inspect(value));
  return (...values: unknown[]): void => {
    const fill = (mark: string) =>
      mark === "%%"
        ? "%"
        : values.length < 2
          ? mark
          : (mark === "%j" ? JSON.stringify : shown)(values.splice(1, 1)[0]);
    if (typeof values[0] === "string" && values.length > 1)
      values[0] = values[0].replace(/%[sdifjoO%]/g, fill);
    stream.write(`${values.map(shown).join(" ")}\n`);
  };
}

function setUp(): void {
  host.useAbsolutePaths();
  if (HAS_REAL_CLOCK) host.useRealClock();
  process.env = Object.fromEntries(environment.getEnvironment());
  const [dir, log, error] = [
    process.env.SKILLCAGE_HELPER_DIR,
    printer(process.stdout),
    printer(process.stderr),
  ];
  const file = `${dir}/${SCRIPT_NAME}`;
  process.argv = ["node", file, ...environment.getArguments().slice(1)];
  Object.assign(globalThis, {
    Buffer,
    process,
    global: globalThis,
    Promise: QueuedPromise,
    queueMicrotask,
    console: { log, error, info: log, debug: log, warn: error },
    __dirname: dir,
    __filename: file,
    scriptMeta: { url: `file://${encodeURI(file)}`, dirname: dir, filename: file, main: true },
    setTimeout: setTimer,
    setImmediate: (task: () => void) => setTimer(task),
    clearTimeout: (timer: object) => (timers = timers.filter((other) => other !== timer)),
    TextEncoder: class {
      encode = (text: string) => new Uint8Array(Buffer.from(text));
    },
    TextDecoder: class {
      decode = (bytes: Uint8Array) => Buffer.from(bytes).toString();
    },
  });
}

function fail(error: unknown): void {
  console.error(error);
  process.exit(1);
}

function runToEnd(): void {
  for (let timer; runJobs(), (timer = timers.shift());) {
    now = timer.due;
    timer.task();
  }
}

export const run = {
  run(): void {
    setUp();
    import("skillcage-script").catch(fail);
    try {
      runToEnd();
    } catch (error) {
      fail(error);
    }
    process.exit();
  },
};
