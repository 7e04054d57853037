import { setImmediate } from "node:timers/promises";
import type { Call } from "./call.js";
import { StreamKind } from "./gen/wire_pb.js";
import type { Reply, Stream } from "./handler.js";
import { cancellable } from "./source.js";

/** How long a generator that never waits may keep pings, cancels and other calls out. */
const TURN_MS = 2;

/** Sends a result that is too large for one frame. */
export async function streamJson(call: Call, { json, isError = false }: Reply): Promise<void> {
  open(call, StreamKind.JSON, "");
  await write(call, Buffer.from(json));
  call.end({ case: "end", value: { isError } });
}

/** Sends what a handler yields. The next chunk is not asked for until the last has gone out. */
export async function streamChunks(call: Call, { chunks, mimeType }: Stream): Promise<void> {
  let isText: boolean | undefined;
  let held = "";
  let turnStart = performance.now();
  for await (const chunk of cancellable(call, chunks)) {
    if (typeof chunk !== "string" && !(chunk instanceof Uint8Array)) {
      throw new TypeError(`a stream yields strings or Uint8Arrays, not a value of type ${typeof chunk}`);
    }
    if (isText === undefined) {
      isText = typeof chunk === "string";
      if (isText) open(call, StreamKind.TEXT, mimeType ?? "text/plain");
      else open(call, StreamKind.BINARY, mimeType ?? "application/octet-stream");
    } else if (isText !== (typeof chunk === "string")) {
      throw new TypeError("a stream yields either strings or Uint8Arrays, not both");
    }

    if (typeof chunk === "string") {
      // A string that was sliced by length may end in the first half of a character.
      const text = held + chunk;
      held = isHighSurrogate(text.charCodeAt(text.length - 1)) ? text.slice(-1) : "";
      await write(call, Buffer.from(held ? text.slice(0, -1) : text));
    } else {
      await write(call, chunk);
    }

    if (performance.now() - turnStart > TURN_MS) {
      await setImmediate();
      call.throwIfOver();
      turnStart = performance.now();
    }
  }
  if (isText === undefined) open(call, StreamKind.TEXT, mimeType ?? "text/plain");
  if (held) await write(call, Buffer.from(held));
  call.end({ case: "end", value: {} });
}

function open(call: Call, kind: StreamKind, mimeType: string): void {
  call.send({ case: "header", value: { kind, mimeType } });
  call.streaming = true;
}

async function write(call: Call, bytes: Uint8Array): Promise<void> {
  const most = Math.min(call.channel.limits.inlineBytes, call.channel.room);
  call.throwIfOver();
  for (let at = 0; at < bytes.length; ) {
    while (call.credit === 0) {
      await call.granted();
      call.throwIfOver();
    }
    const chunk = bytes.subarray(at, at + Math.min(most, call.credit));
    call.credit -= chunk.length;
    at += chunk.length;
    call.send({ case: "chunk", value: chunk });
  }
}

function isHighSurrogate(unit: number): boolean {
  return unit >= 0xd800 && unit <= 0xdbff;
}
