import { argumentsOf, invalid } from "./arguments.js";
import type { Awaitable } from "./awaitable.js";
import { Context } from "./context.js";
import type { Handler } from "./handler.js";
import { stringify } from "./json.js";

/** MCP's limit on the values in one completion. */
const MAX_VALUES = 100;

/** Choices, which are matched by prefix, or a function of what has been typed and of the other arguments. */
export type Completer =
  | readonly string[]
  | ((typed: string, others: Record<string, string>, ctx: Context) => Awaitable<Iterable<string>>);

interface Params {
  argument?: { name?: unknown; value?: unknown };
  context?: { arguments?: Record<string, string> };
}

export function completersOf(owner: string, names: string[], given: object = {}): Map<string, Completer> {
  const completers = new Map<string, Completer>(Object.entries(given));
  for (const name of completers.keys()) {
    if (!names.includes(name)) throw new TypeError(`"${owner}" has no argument "${name}" to complete`);
  }
  return completers;
}

export function completion(completers: Map<string, Completer> | undefined): Handler {
  return {
    async invoke(call) {
      const { argument, context }: Params = argumentsOf(call);
      if (typeof argument?.name !== "string") throw invalid("argument.name is required");
      const typed = String(argument.value ?? "");
      const completer = completers?.get(argument.name) ?? [];
      const found =
        typeof completer === "function"
          ? await completer(typed, context?.arguments ?? {}, new Context(call))
          : completer.filter((choice) => choice.toLowerCase().startsWith(typed.toLowerCase()));
      if (typeof found === "string") throw new TypeError("a completer returns strings, not one string");

      const all = Array.from(found, String);
      const values = all.slice(0, MAX_VALUES);
      return {
        json: stringify({ completion: { values, total: all.length, hasMore: all.length > MAX_VALUES } }),
      };
    },
  };
}
