// Node's `process` and `readline`. All of stdin is read at once, when it is first wanted.

import host from "skillcage:helper/process";
import stderr from "wasi:cli/stderr@0.2.12";
import stdin from "wasi:cli/stdin@0.2.12";
import stdout from "wasi:cli/stdout@0.2.12";

import { Buffer } from "./buffer.ts";

type Listener = (value?: unknown) => void;
/** The most that WASI takes in one write. */
const WRITE_BYTES = 4096;

export function readStdin(): Buffer {
  const [stream, parts] = [stdin.getStdin(), [] as Uint8Array[]];
  try {
    for (;;) parts.push(stream.blockingRead(1n << 16n));
  } catch {
    return Buffer.concat(parts);
  }
}

function writer(open: () => Output) {
  let stream: Output | undefined;
  const write = (data: unknown): boolean => {
    const bytes = Buffer.from(data);
    for (let at = 0; at < bytes.length; at += WRITE_BYTES)
      (stream ??= open()).blockingWriteAndFlush(
        new Uint8Array(bytes.subarray(at, at + WRITE_BYTES)),
      );
    return true;
  };
  return { write, isTTY: false, on: () => undefined };
}

/** A stream of `items`, which come as the event `name` once the script has set up its listeners. */
function reader(name: string, items: () => unknown[]) {
  const listeners: [string, Listener][] = [];
  const emit = (event: string, value?: unknown) =>
    listeners.forEach(([own, listener]) => own === event && listener(value));
  const start = () => {
    items().forEach((item) => emit(name, item));
    ["end", "close"].forEach((event) => emit(event));
  };
  const stream = {
    on(event: string, listener: Listener) {
      if (event === name && listeners.every(([own]) => own !== name)) setTimeout(start);
      listeners.push([event, listener]);
      return stream;
    },
    once: (event: string, listener: Listener): unknown => stream.on(event, listener),
    resume: () => undefined,
    close: () => undefined,
    async *[Symbol.asyncIterator]() {
      yield* items();
    },
  };
  return stream;
}

let encoding: string | undefined;
const chunks = () =>
  [readStdin()]
    .filter((all) => all.length > 0)
    .map((all) => (encoding ? all.toString(encoding) : all));

export const process = {
  argv: [] as string[],
  env: {} as Record<string, string>,
  exitCode: 0,
  platform: "linux",
  versions: {},
  stdin: Object.assign(reader("data", chunks), {
    fd: 0,
    isTTY: false,
    setEncoding: (name: string): unknown => ((encoding = name), process.stdin),
  }),
  stdout: writer(() => stdout.getStdout()),
  stderr: writer(() => stderr.getStderr()),
  cwd: (): string => process.env.PWD,
  exit: (status?: number): never => host.exit((status ?? process.exitCode) & 0xff),
  nextTick: (task: (...values: unknown[]) => void, ...values: unknown[]) =>
    queueMicrotask(() => task(...values)),
  on: () => undefined,
};

export const readline = {
  createInterface({ input }: { input: { whole?: () => Buffer } }) {
    const text = () => (input.whole ?? readStdin)().toString();
    return reader(
      "line",
      () =>
        text()
          .match(/[^\n]*\n|[^\n]+/g)
          ?.map((line) => line.replace(/\r?\n$/, "")) ?? [],
    );
  },
};
