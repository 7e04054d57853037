import { isThenable } from "./awaitable.js";
import type { Call } from "./call.js";
import { BadArguments, Code, describe, Fault, InputError, isDeliberate, report } from "./errors.js";
import { encodeResult } from "./frames.js";
import type { Handler, Reply, Stream } from "./handler.js";
import { encode } from "./json.js";
import { streamChunks, streamJson } from "./stream.js";

/** Runs a handler and ends its call, whatever the handler does. */
export function serve(call: Call, handler: Handler): void {
  const fail = (error: unknown) => {
    try {
      settle(call, handler, error);
    } catch {
      refuse(call, new Fault(Code.internal, describe(error))); // Even looking at what was thrown can throw.
    }
  };
  try {
    const outcome = handler.invoke(call);
    if (isThenable(outcome)) outcome.then((ready) => deliver(call, ready)?.catch(fail), fail);
    else deliver(call, outcome)?.catch(fail);
  } catch (error) {
    fail(error);
  }
}

export function refuse(call: Call, { code, message, data }: Fault): void {
  const value = { code, message: call.channel.clip(message), data: faultData(data, call.channel.room / 4) };
  call.end({ case: "fault", value });
}

function deliver(call: Call, outcome: Reply | Stream): Promise<void> | undefined {
  if ("chunks" in outcome) return streamChunks(call, outcome);
  const size = Buffer.byteLength(outcome.json);
  if (size > Math.min(call.channel.limits.inlineBytes, call.channel.room)) return streamJson(call, outcome);
  call.end(encodeResult(call.number, outcome.json, size));
  return undefined;
}

/** Ends a call whose handler threw. */
function settle(call: Call, handler: Handler, error: unknown): void {
  if (!isExpected(call, error)) report(`${call.request.name} failed`, error);
  if (call.cancelled) {
    refuse(call, new Fault(Code.cancelled, "cancelled"));
  } else if (isFault(error)) {
    refuse(call, error);
  } else if (call.streaming) {
    call.end({ case: "end", value: { isError: true, message: call.channel.clip(describe(error)) } });
  } else {
    const message = describe(error);
    const reply = handler.recover?.(error, message);
    if (reply) deliver(call, reply)?.catch((next) => settle(call, handler, next));
    else refuse(call, new Fault(error instanceof BadArguments ? Code.invalidParams : Code.internal, message));
  }
}

/** A missing capability goes back as it came, which tells the caller what it lacks. */
function isFault(error: unknown): error is Fault {
  return error instanceof Fault || (error instanceof InputError && error.code === Code.missingCapability);
}

function isExpected(call: Call, error: unknown): boolean {
  if (call.cancelled && error instanceof Error && error.name === "AbortError") return true;
  return isFault(error) || isDeliberate(error);
}

/** A fault goes without data that cannot be sent. */
function faultData(data: unknown, limit: number): Uint8Array {
  try {
    const bytes = data === undefined ? undefined : encode(data);
    if (bytes && bytes.length <= limit) return bytes;
  } catch (error) {
    report("toolbay: a fault's data was left out", error);
  }
  return new Uint8Array();
}
