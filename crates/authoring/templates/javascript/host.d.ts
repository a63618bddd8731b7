// What `wit/` gives a script, as the componentizer spells it.

interface Descriptor {
  read(length: bigint, offset: bigint): [Uint8Array, boolean];
  write(bytes: Uint8Array, offset: bigint): bigint;
  readDirectory(): { readDirectoryEntry(): { type: string; name: string } | null };
  createDirectoryAt(path: string): void;
  statAt(
    flags: object,
    path: string,
  ): { type: string; size: bigint; dataModificationTimestamp: { seconds: bigint } | null };
  openAt(flags: object, path: string, how: object, access: object): Descriptor;
  removeDirectoryAt(path: string): void;
  renameAt(from: string, dir: Descriptor, to: string): void;
  unlinkFileAt(path: string): void;
  [Symbol.dispose](): void;
}
interface Output {
  blockingWriteAndFlush(bytes: Uint8Array): void;
}
declare module "skillcage:helper/process" {
  const host: { exit(status: number): never; useAbsolutePaths(): void; useRealClock(): void };
  export default host;
}
declare module "wasi:cli/environment@0.2.12" {
  const host: { getArguments(): string[]; getEnvironment(): [string, string][] };
  export default host;
}
declare module "wasi:cli/stdin@0.2.12" {
  const host: { getStdin(): { blockingRead(length: bigint): Uint8Array } };
  export default host;
}
declare module "wasi:cli/stdout@0.2.12" {
  const host: { getStdout(): Output };
  export default host;
}
declare module "wasi:cli/stderr@0.2.12" {
  const host: { getStderr(): Output };
  export default host;
}
declare module "wasi:filesystem/preopens@0.2.12" {
  const host: { getDirectories(): [Descriptor, string][] };
  export default host;
}
declare module "skillcage-script";
