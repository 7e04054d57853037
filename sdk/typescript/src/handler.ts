import { create, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import type { Awaitable } from "./awaitable.js";
import type { Call } from "./call.js";
import { CatalogSchema } from "./gen/wire_pb.js";
import type { JsonObject } from "./json.js";

/** A whole result. */
export interface Reply {
  json: string;
  isError?: boolean;
}

export type Chunks = AsyncIterable<unknown> | Iterable<unknown>;

/** A result that is still to be produced. */
export interface Stream {
  chunks: Chunks;
  mimeType: string | undefined;
}

/** Adapts a user's function to one method of the protocol. */
export interface Handler {
  invoke(call: Call): Awaitable<Reply | Stream>;
  /** The result that stands for an error, if any does. Otherwise the call ends in a fault. */
  recover?(error: unknown, message: string): Reply | undefined;
}

/** A handler that the catalog lists. */
export interface Entry extends Handler {
  /** An encoded Catalog with this entry alone. */
  listing: Uint8Array;
}

/** The members that all MCP definitions have. */
export interface DefinitionOptions {
  /** A name for people. */
  title?: string | undefined;
  description?: string | undefined;
  /** MCP Icon objects. */
  icons?: readonly JsonObject[] | undefined;
  /** The definition's `_meta`. */
  meta?: JsonObject | undefined;
  /** Any other members of the definition. */
  extra?: JsonObject | undefined;
}

export function define(own: JsonObject, options: DefinitionOptions): JsonObject {
  const { title, description, icons, meta, extra } = options;
  return { ...own, title, description, icons, _meta: meta, ...extra };
}

export function listing(part: MessageInitShape<typeof CatalogSchema>): Uint8Array {
  return toBinary(CatalogSchema, create(CatalogSchema, part));
}

/** Arrays, strings and bytes are iterable too, but they are values. */
export function isChunks(value: unknown): value is Chunks {
  if (typeof value !== "object" || value === null) return false;
  return Symbol.asyncIterator in value || (Symbol.iterator in value && "next" in value);
}
