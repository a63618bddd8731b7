// Node's `path`, `url` and `os`, for POSIX.

import { process } from "./process.ts";

function names(path: string): string[] {
  const kept: string[] = [];
  for (const name of path.split("/").filter((name) => name !== "" && name !== ".")) {
    if (name === ".." && kept.length > 0 && kept.at(-1) !== "..") kept.pop();
    else if (name !== ".." || !path.startsWith("/")) kept.push(name);
  }
  return kept;
}

const isAbsolute = (path: string): boolean => path.startsWith("/");
const normalize = (path: string): string =>
  (isAbsolute(path) ? "/" : "") + names(path).join("/") + (/[^/]\/+$/.test(path) ? "/" : "") || ".";
const resolve = (...parts: string[]): string =>
  "/" +
  names(
    parts.reduce((whole, part) => (isAbsolute(part) ? part : `${whole}/${part}`), process.cwd()),
  ).join("/");
const dirname = (path: string): string =>
  path.replace(/\/*[^/]+\/*$/, "") || (isAbsolute(path) ? "/" : ".");
const extname = (path: string): string => /(?<=.)\.[^.]*$/.exec(basename(path))?.[0] ?? "";

function basename(path: string, ending = ""): string {
  const name = path.replace(/\/+$/, "").replace(/.*\//s, "");
  return name !== ending && name.endsWith(ending)
    ? name.slice(0, name.length - ending.length)
    : name;
}

function relative(from: string, to: string): string {
  const [start, end] = [from, to].map((path) => names(resolve(path)));
  while (start.length > 0 && start[0] === end[0]) [start, end].forEach((rest) => rest.shift());
  return [...start.map(() => ".."), ...end].join("/");
}

const join = (...parts: string[]): string =>
  normalize(parts.filter((part) => part !== "").join("/"));
const parse = (path: string) => ({
  root: isAbsolute(path) ? "/" : "",
  dir: path.includes("/") ? dirname(path) : "",
  base: basename(path),
  ext: extname(path),
  name: basename(path, extname(path)),
});

export const path = {
  sep: "/",
  delimiter: ":",
  basename,
  dirname,
  extname,
  isAbsolute,
  join,
  normalize,
  parse,
  relative,
  resolve,
};
export const url = {
  fileURLToPath: (address: unknown): string =>
    decodeURIComponent(String(address).replace(/^file:\/\//, "")),
  pathToFileURL: (file: string) => ({ href: `file://${encodeURI(resolve(file))}` }),
};
export const os = {
  EOL: "\n",
  homedir: () => process.env.HOME,
  tmpdir: () => process.env.TMPDIR,
  platform: () => "linux",
};
