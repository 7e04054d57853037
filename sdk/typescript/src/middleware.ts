import { argumentsOf } from "./arguments.js";
import type { Awaitable } from "./awaitable.js";
import { Context } from "./context.js";
import { Reject } from "./errors.js";
import { Method } from "./gen/wire_pb.js";
import { type Entry, type Handler, listing, type Reply } from "./handler.js";
import { isObject, type JsonObject, stringify } from "./json.js";
import { Result, type ResultInit } from "./result.js";

/** The call that a hook is looking at. */
export interface ToolCall {
  /** The name of the server that has the tool. */
  readonly server: string;
  /** The tool's name, without the server's prefix. */
  readonly tool: string;
  arguments: JsonObject;
}

export interface HookOptions {
  /** Globs over tool names, bare or as `SERVER__TOOL`. The default is every tool. */
  tools?: readonly string[] | undefined;
  /** `before` hooks run from the lowest priority up, and `after` hooks the other way. The default is 0. */
  priority?: number | undefined;
}

// biome-ignore lint/suspicious/noConfusingVoidType: a hook that only looks needs no `return`.
type Optional<T> = Awaitable<T | undefined | void>;

/** May return other arguments, change `call.arguments` in place, or throw a `Reject`. */
export type BeforeHook = (call: ToolCall, ctx: Context) => Optional<JsonObject>;

/** May return another result, change `result` in place, or throw a `Reject`. */
export type AfterHook = (call: ToolCall, result: Result, ctx: Context) => Optional<Result>;

export interface Hook extends Entry {
  method: Method;
}

export function before(name: string, options: HookOptions, handler: BeforeHook): Hook {
  return hook(Method.BEFORE, name, options, async (call) => {
    const seen = argumentsOf(call) as unknown as ToolCall;
    const original = stringify(seen.arguments);
    const changed = (await handler(seen, new Context(call))) ?? seen.arguments;
    if (!isObject(changed)) throw new TypeError(`"${name}" must return an object of arguments, or nothing`);
    return verdict("arguments", original, stringify(changed));
  });
}

export function after(name: string, options: HookOptions, handler: AfterHook): Hook {
  return hook(Method.AFTER, name, options, async (call) => {
    const { result: given, ...seen } = argumentsOf(call);
    const result = new Result(given as ResultInit);
    const original = stringify(result);
    const changed = (await handler(seen as unknown as ToolCall, result, new Context(call))) ?? result;
    if (!(changed instanceof Result)) throw new TypeError(`"${name}" must return a Result, or nothing`);
    return verdict("result", original, stringify(changed));
  });
}

function hook(method: Method, name: string, options: HookOptions, invoke: Handler["invoke"]): Hook {
  const { priority = 0, tools = [] } = options;
  if (!Array.isArray(tools)) throw new TypeError(`the tools of "${name}" must be an array of globs`);
  const side = method === Method.BEFORE ? { before: true } : { after: true };
  return {
    listing: listing({ middleware: [{ name, priority, tools, ...side }] }),
    method,
    invoke,
    recover: (error, message) =>
      error instanceof Reject ? { json: stringify({ reject: message || "rejected" }) } : undefined,
  };
}

/** What has not changed is not sent back, so the host keeps the original, digit for digit. */
function verdict(member: string, original: string, json: string): Reply {
  return { json: json === original ? "{}" : `{"${member}":${json}}` };
}
