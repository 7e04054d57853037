import { inspect } from "node:util";

export const Code = {
  unknownMethod: -32601,
  invalidParams: -32602,
  internal: -32603,
  noSuchResource: -32002,
  missingCapability: -32021,
  cancelled: -32800,
} as const;

/** Fails a tool call with exactly this text, for the model to read. */
export class ToolError extends Error {
  override name = "ToolError";
}

/** Thrown by middleware to refuse a call or withhold its result. */
export class Reject extends Error {
  override name = "Reject";
}

abstract class CodedError extends Error {
  /** A JSON-RPC error code. */
  readonly code: number;
  readonly data: unknown;

  constructor(code: number, message: string, data?: unknown) {
    super(message);
    if ((code | 0) !== code) throw new TypeError(`an error code is a 32-bit integer, not ${inspect(code)}`);
    this.code = code;
    this.data = data;
  }
}

/** Ends a call with a JSON-RPC error in place of a result. */
export class Fault extends CodedError {
  override name = "Fault";
}

/** The caller could not, or would not, answer a request for input. */
export class InputError extends CodedError {
  override name = "InputError";
}

/** Arguments that their schema refuses. */
export class BadArguments extends Error {
  override name = "BadArguments";
}

/** Whether an error's message was written for the caller. */
export function isDeliberate(error: unknown): error is ToolError | Reject | BadArguments {
  return error instanceof ToolError || error instanceof Reject || error instanceof BadArguments;
}

/** The text that a caller gets for something thrown. */
export function describe(error: unknown): string {
  try {
    if (isDeliberate(error)) return String(error.message);
    return error instanceof Error || typeof error === "string" ? String(error) : inspect(error);
  } catch {
    return "an error that cannot be shown";
  }
}

/** Writes an error and its stack to the server's log. */
export function report(heading: string, error: unknown): void {
  try {
    console.error("%s:", heading, error);
  } catch {
    console.error("%s:", heading, describe(error));
  }
}
