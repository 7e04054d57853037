// MCP's requests for input, and their answers.

import { fileURLToPath } from "node:url";
import { type ContentBlock, type Messages, textOf, toArray, toMessages } from "./content.js";
import { Code, InputError } from "./errors.js";
import type { JsonObject } from "./json.js";
import type { Questions } from "./questions.js";
import { fieldsOf, objectSchemaOf, parse, resolve, type Schema } from "./schema.js";

export interface AskOptions {
  /** Names the request across reruns of the call. The default counts the call's requests. */
  key?: string | undefined;
}

export interface SampleOptions extends AskOptions {
  systemPrompt?: string | undefined;
  /** The default is 1024. */
  maxTokens?: number | undefined;
  temperature?: number | undefined;
  stopSequences?: readonly string[] | undefined;
  /** Any other member of MCP's request. */
  [member: string]: unknown;
}

export interface ElicitUrlOptions extends AskOptions {
  /** The default is made from the call's idempotency key, the URL and the key. */
  elicitationId?: string | undefined;
}

/** A model's reply. */
export interface Sample {
  /** Its text blocks, joined by newlines. */
  text: string;
  model: string;
  /** The whole MCP CreateMessageResult. */
  raw: JsonObject;
}

/** A folder or file that the caller is working in. */
export interface Root {
  uri: string;
  name: string | undefined;
  /** The local path, if the URI names one. */
  path: string | undefined;
}

/** What a user did when asked. */
export type Elicitation<T> =
  { action: "accept"; value: T } | { action: "decline" | "cancel"; value?: undefined };

export async function sample(
  questions: Questions,
  prompt: Messages,
  options: SampleOptions,
): Promise<Sample> {
  const { key, maxTokens = 1024, ...others } = options;
  const params = { messages: toMessages(prompt), maxTokens, ...others };
  const raw = await questions.ask("sampling/createMessage", params, key);
  return {
    text: textOf(toArray((raw.content ?? []) as ContentBlock[])),
    model: String(raw.model ?? ""),
    raw,
  };
}

export async function roots(questions: Questions, { key }: AskOptions): Promise<Root[]> {
  const result: { roots?: { uri: string; name?: string }[] } = await questions.ask("roots/list", {}, key);
  return (result.roots ?? []).map(({ uri, name }) => ({ uri, name, path: pathOf(uri) }));
}

export async function elicit<T>(
  questions: Questions,
  message: string,
  form: Schema<unknown, T>,
  { key }: AskOptions,
): Promise<Elicitation<T>> {
  const schema = objectSchemaOf(form, "a form");
  const requestedSchema = form["~standard"] ? flatten(schema) : schema;
  const raw = await questions.ask("elicitation/create", { message, requestedSchema }, key);
  if (raw.action !== "accept") return refusal(raw);
  const unfit = (problems: string) =>
    new InputError(Code.invalidParams, `the answer does not fit the form: ${problems}`, raw);
  return { action: "accept", value: await parse(form, raw.content ?? {}, unfit) };
}

export async function elicitUrl(
  questions: Questions,
  idempotencyKey: string,
  request: { message: string; url: string },
  options: ElicitUrlOptions,
): Promise<Elicitation<undefined>> {
  // The same on a rerun, or the known answer would not match.
  const { key, elicitationId = `${idempotencyKey}-${hash(`${key ?? ""} ${request.url}`)}` } = options;
  const raw = await questions.ask("elicitation/create", { mode: "url", ...request, elicitationId }, key);
  return raw.action === "accept" ? { action: "accept", value: undefined } : refusal(raw);
}

function refusal({ action }: JsonObject): Elicitation<never> {
  return { action: action === "decline" ? "decline" : "cancel" };
}

/** MCP's forms have no null, no references and no nesting. */
function flatten(root: JsonObject): JsonObject {
  const fields = fieldsOf(root);
  const properties = fields.map(({ name, schema }) => {
    const items = resolve(root, schema.items);
    if (schema.type === "array" && items.enum) return [name, { ...schema, items }];
    if (["string", "number", "integer", "boolean"].includes(schema.type as string)) return [name, schema];
    throw new TypeError(
      `the form field "${name}" must be a string, a number, a boolean or a list of choices`,
    );
  });
  const required = fields.filter((field) => field.required).map((field) => field.name);
  return { type: "object", properties: Object.fromEntries(properties), required };
}

function pathOf(uri: string): string | undefined {
  try {
    return fileURLToPath(uri);
  } catch {
    return undefined;
  }
}

/** FNV-1a, which spares every server the loading of node:crypto. */
function hash(text: string): string {
  const sum = Buffer.from(text).reduce((sum, byte) => Math.imul(sum ^ byte, 0x01000193), 0x811c9dc5);
  return (sum >>> 0).toString(16);
}
