// Node's `Buffer`, as far as scripts use it to move between text and bytes.

interface Codecs {
  fromBase64(text: string): Uint8Array;
  fromHex(text: string): Uint8Array;
}
interface Encodable {
  toBase64(): string;
  toHex(): string;
}
const CHUNK = 8192;

function latin1(bytes: Uint8Array): string {
  let text = "";
  for (let at = 0; at < bytes.length; at += CHUNK)
    text += String.fromCharCode(...bytes.subarray(at, at + CHUNK));
  return text;
}

function utf8(bytes: Uint8Array): string {
  return latin1(bytes).replace(
    /[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}|[\x80-\xff]/g,
    (sequence) => {
      try {
        return decodeURIComponent(escape(sequence));
      } catch {
        return "\ufffd";
      }
    },
  );
}

export class Buffer extends Uint8Array {
  static override from(value: unknown, encoding?: unknown): Buffer {
    const codecs = Uint8Array as unknown as Codecs;
    if (typeof value !== "string") return new Buffer(value as ArrayLike<number>);
    if (encoding === "base64") return new Buffer(codecs.fromBase64(value));
    if (encoding === "hex") return new Buffer(codecs.fromHex(value));
    const isRaw = encoding === "latin1" || encoding === "binary";
    const raw = isRaw
      ? value
      : value.toWellFormed().replace(/[^\0-\x7f]+/g, (text) => unescape(encodeURIComponent(text)));
    const bytes = new Buffer(raw.length);
    for (let at = 0; at < raw.length; at++) bytes[at] = raw.charCodeAt(at);
    return bytes;
  }

  static concat(parts: Uint8Array[]): Buffer {
    const whole = new Buffer(parts.reduce((sum, part) => sum + part.length, 0));
    parts.reduce((at, part) => (whole.set(part, at), at + part.length), 0);
    return whole;
  }

  static alloc = (length: number): Buffer => new Buffer(length);
  static byteLength = (value: unknown): number => Buffer.from(value).length;
  static isBuffer = (value: unknown): boolean => value instanceof Buffer;

  override toString(encoding?: string): string {
    if (encoding === "base64") return (this as unknown as Encodable).toBase64();
    if (encoding === "hex") return (this as unknown as Encodable).toHex();
    return encoding === "latin1" || encoding === "binary" ? latin1(this) : utf8(this);
  }
}
