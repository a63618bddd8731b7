// Node's `fs`: whole files, folders and their facts, in the blocking and the promised form.

import preopens from "wasi:filesystem/preopens@0.2.12";

import { Buffer } from "./buffer.ts";
import { path } from "./path.ts";
import { process, readStdin } from "./process.ts";

type Options = {
  encoding?: string;
  flag?: string;
  recursive?: boolean;
  force?: boolean;
  withFileTypes?: boolean;
};
const FOLLOW = { symlinkFollow: true };
const ERRORS: Record<string, [string, string]> = {
  access: ["EACCES", "permission denied"],
  exist: ["EEXIST", "file already exists"],
  "is-directory": ["EISDIR", "illegal operation on a directory"],
  "no-entry": ["ENOENT", "no such file or directory"],
  "not-directory": ["ENOTDIR", "not a directory"],
  "not-empty": ["ENOTEMPTY", "directory not empty"],
};
let root: Descriptor | undefined;

/** Gives WASI's errors the form of Node's. */
function at<T>(call: string, file: string, work: (root: Descriptor, absolute: string) => T): T {
  try {
    return work((root ??= preopens.getDirectories()[0][0]), path.resolve(file).slice(1) || ".");
  } catch (error) {
    const cause = String((error as { payload?: unknown }).payload ?? error);
    const [code, text] = ERRORS[cause] ?? ["EIO", cause];
    throw Object.assign(new Error(`${code}: ${text}, ${call} '${file}'`), { code, path: file });
  }
}

function withOpen<T>(
  file: string,
  how: object,
  access: object,
  work: (opened: Descriptor) => T,
): T {
  return at("open", file, (root, absolute) => {
    const opened = root.openAt(FOLLOW, absolute, how, access);
    try {
      return work(opened);
    } finally {
      opened[Symbol.dispose]();
    }
  });
}

const optionsOf = (given?: string | Options): Options =>
  typeof given === "string" ? { encoding: given } : (given ?? {});
const kind = (type: string) => ({
  isFile: () => type === "regular-file",
  isDirectory: () => type === "directory",
  isSymbolicLink: () => type === "symbolic-link",
});

function readWhole(file: string | number): Buffer {
  if (typeof file === "number" || file === "/dev/stdin") return readStdin();
  return withOpen(file, {}, { read: true }, (opened) => {
    const parts: Uint8Array[] = [];
    for (let offset = 0n; parts.at(-1)?.length !== 0; offset += BigInt(parts.at(-1)?.length ?? 0))
      parts.push(opened.read(1n << 20n, offset)[0]);
    return Buffer.concat(parts);
  });
}

function readFile(file: string | number, given?: string | Options): Buffer | string {
  const { encoding } = optionsOf(given);
  return encoding ? readWhole(file).toString(encoding) : readWhole(file);
}

function writeFile(file: string | number, data: unknown, given?: string | Options): void {
  if (typeof file === "number")
    return void (file === 2 ? process.stderr : process.stdout).write(data);
  const { encoding, flag = "w" } = optionsOf(given);
  const bytes = new Uint8Array(Buffer.from(data, encoding));
  withOpen(
    file,
    { create: true, truncate: flag.startsWith("w"), exclusive: flag.includes("x") },
    { write: true },
    (opened) => {
      const start = BigInt(stat(file).size);
      for (let done = 0; done < bytes.length;)
        done += Number(opened.write(bytes.subarray(done), start + BigInt(done)));
    },
  );
}

function stat(file: string, flags: object = FOLLOW) {
  const found = at("stat", file, (root, absolute) => root.statAt(flags, absolute));
  const mtimeMs = Number(found.dataModificationTimestamp?.seconds ?? 0) * 1000;
  return { ...kind(found.type), size: Number(found.size), mtimeMs, mtime: new Date(mtimeMs) };
}

function exists(file: string): boolean {
  try {
    return Boolean(stat(file));
  } catch {
    return false;
  }
}

function entries(dir: string) {
  return withOpen(dir, { directory: true }, { read: true }, (opened) => {
    const [stream, found] = [opened.readDirectory(), []] as [
      ReturnType<Descriptor["readDirectory"]>,
      ({ name: string; parentPath: string } & ReturnType<typeof kind>)[],
    ];
    for (let entry; (entry = stream.readDirectoryEntry());)
      found.push({ name: entry.name, parentPath: dir, ...kind(entry.type) });
    return found;
  });
}

function readdir(dir: string, given?: string | Options): unknown[] {
  const [{ recursive, withFileTypes }, found] = [optionsOf(given), entries(dir)];
  for (const entry of found)
    if (recursive && entry.isDirectory())
      found.push(...entries(path.join(entry.parentPath, entry.name)));
  return withFileTypes
    ? found
    : found.map((entry) => path.relative(dir, path.join(entry.parentPath, entry.name)));
}

function mkdir(dir: string, { recursive }: Options = {}): void {
  if (recursive && exists(dir)) return;
  if (recursive) mkdir(path.dirname(path.resolve(dir)), { recursive });
  at("mkdir", dir, (root, absolute) => root.createDirectoryAt(absolute));
}

function rm(file: string, { recursive, force }: Options = {}): void {
  if (force && !exists(file)) return;
  if (!recursive || !stat(file, {}).isDirectory()) return calls.unlink(file);
  entries(file).forEach((entry) => rm(path.join(file, entry.name), { recursive }));
  calls.rmdir(file);
}

const calls = {
  mkdir,
  readdir,
  readFile,
  rm,
  writeFile,
  access: (file: string): void => void stat(file),
  appendFile: (file: string, data: unknown): void => writeFile(file, data, { flag: "a" }),
  copyFile: (from: string, to: string): void => writeFile(to, readWhole(from)),
  lstat: (file: string) => stat(file, {}),
  rename: (from: string, to: string): void =>
    at("rename", from, (root, absolute) =>
      root.renameAt(absolute, root, path.resolve(to).slice(1)),
    ),
  rmdir: (dir: string): void =>
    at("rmdir", dir, (root, absolute) => root.removeDirectoryAt(absolute)),
  stat: (file: string) => stat(file),
  unlink: (file: string): void =>
    at("unlink", file, (root, absolute) => root.unlinkFileAt(absolute)),
};
const named = Object.entries(calls) as [string, (...values: unknown[]) => unknown][];

export const promises = Object.fromEntries(
  named.map(([name, call]) => [name, async (...values: unknown[]) => call(...values)]),
);
const withCallback =
  (name: string) =>
  (...values: unknown[]): void => {
    const done = values.pop() as (error: unknown, result?: unknown) => void;
    promises[name](...values).then(
      (result) => setTimeout(() => done(null, result)),
      (error: unknown) => setTimeout(() => done(error)),
    );
  };

export const fs = {
  ...Object.fromEntries(
    named.flatMap(([name, call]) => [
      [`${name}Sync`, call],
      [name, withCallback(name)],
    ]),
  ),
  createReadStream: (file: string) => ({ whole: () => readWhole(file) }),
  existsSync: exists,
  promises,
};
