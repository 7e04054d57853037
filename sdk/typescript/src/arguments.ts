import type { Call } from "./call.js";
import { BadArguments } from "./errors.js";
import { decode, isObject, type JsonObject } from "./json.js";

export function invalid(problems: string): BadArguments {
  return new BadArguments(`invalid arguments: ${problems}`);
}

export function argumentsOf(call: Call): JsonObject {
  let value: unknown;
  try {
    value = decode(call.request.arguments);
  } catch {
    throw invalid("they are not JSON");
  }
  if (!isObject(value)) throw invalid("they are not an object");
  return value;
}
