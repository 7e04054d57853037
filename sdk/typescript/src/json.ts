export type JsonObject = Record<string, unknown>;

const decoder = new TextDecoder();

// The first branch steps over an escaped backslash, after which "ud800" is only text.
const LONE_SURROGATE = /(\\\\)|\\ud[89a-f][0-9a-f]{2}/g;

/** Like `JSON.stringify`, but always gives JSON that a UTF-8 reader accepts, or throws. */
export function stringify(value: unknown): string {
  const json: string | undefined = JSON.stringify(value);
  if (json === undefined) throw new TypeError(`a value of type ${typeof value} has no JSON form`);
  return json.includes("\\ud") ? json.replace(LONE_SURROGATE, (_, backslash) => backslash ?? "\ufffd") : json;
}

export function encode(value: unknown): Buffer {
  return Buffer.from(stringify(value));
}

/** The protocol leaves a field empty in place of `{}`. */
export function decode<T = JsonObject>(bytes: Uint8Array): T {
  return JSON.parse(bytes.length === 0 ? "{}" : decoder.decode(bytes));
}

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
