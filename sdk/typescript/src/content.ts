import { inspect } from "node:util";
import { isObject } from "./json.js";

/** An MCP content block. */
export interface ContentBlock {
  type: string;
  [member: string]: unknown;
}

/** Text, or a block. */
export type Content = string | ContentBlock;

/** One turn of a prompt, or of a conversation to sample from. */
export interface Message {
  role: "user" | "assistant";
  content: Content;
}

/** Content without a role is the user's. */
export type Messages = Content | Message | readonly (Content | Message)[];

export type ResourceContents = { uri: string; mimeType?: string | undefined } & (
  | { text: string }
  | { blob: Uint8Array }
);

/** A block from `image`, `audio` or `resource`. Its class tells it from the data that a handler may return. */
export class Block implements ContentBlock {
  [member: string]: unknown;
  readonly type: string;

  constructor(type: string, members: object) {
    this.type = type;
    Object.assign(this, members);
  }
}

/** An image block, from raw bytes. */
export function image(data: Uint8Array, mimeType: string): Block {
  return new Block("image", { data: base64(data), mimeType });
}

/** An audio block, from raw bytes. */
export function audio(data: Uint8Array, mimeType: string): Block {
  return new Block("audio", { data: base64(data), mimeType });
}

/** An embedded resource, which holds either `text` or a `blob` of raw bytes. */
export function resource(contents: ResourceContents): Block {
  if ("text" in contents === "blob" in contents) throw new TypeError("a resource has either text or a blob");
  return new Block("resource", {
    resource: "blob" in contents ? { ...contents, blob: base64(contents.blob) } : contents,
  });
}

export function toBlock(content: Content): ContentBlock {
  if (typeof content === "string") return { type: "text", text: content };
  if (isObject(content) && typeof content.type === "string") return content;
  throw new TypeError(`content is a string or a block with a "type", not ${inspect(content).slice(0, 80)}`);
}

export function toMessages(turns: Messages): Message[] {
  return toArray(turns).map((turn) => {
    if (!isObject(turn) || !("role" in turn)) return { role: "user", content: toBlock(turn as Content) };
    const { role, content } = turn;
    if (role !== "user" && role !== "assistant") {
      throw new TypeError(`a message's role is "user" or "assistant", not ${inspect(role)}`);
    }
    return { ...turn, role, content: toBlock(content as Content) };
  });
}

export function textOf(blocks: readonly ContentBlock[]): string {
  return blocks.flatMap((block) => (block.type === "text" ? [block.text] : [])).join("\n");
}

export function toArray<T>(value: T | readonly T[]): readonly T[] {
  return Array.isArray(value) ? value : [value as T];
}

function base64(data: Uint8Array): string {
  if (!(data instanceof Uint8Array)) throw new TypeError("pass raw bytes, not a path or base64 text");
  return Buffer.from(data.buffer, data.byteOffset, data.length).toString("base64");
}
