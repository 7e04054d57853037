// The frame that begins every call, read by hand: the general decoder would take longer than a quick handler.

import { fromBinary } from "@bufbuild/protobuf";
import { type Caller, CallerSchema, type HostFrame, type Method, type Request } from "./gen/wire_pb.js";

export const SKIP_UNKNOWN = { readUnknownFields: false };

const FRAME = { call: 0x08, request: 0x1a };
const REQUEST = { method: 0x08, name: 0x12, arguments: 0x1a, caller: 0x2a };
const EMPTY = new Uint8Array();

export function view(data: Buffer, start: number, end: number): Uint8Array {
  return new Uint8Array(data.buffer, data.byteOffset + start, end - start);
}

/** Undefined unless the frame is a request with the usual fields in the usual order. */
export function decodeRequest(data: Buffer, start: number, end: number): HostFrame | undefined {
  const fields = new Fields(data, start, end);
  const call = fields.number(FRAME.call);
  if (call === 0 || fields.number(FRAME.request) !== end - fields.at || fields.at === end) return undefined;

  const method = fields.number(REQUEST.method) as Method;
  const name = data.toString("utf8", fields.skip(REQUEST.name), fields.at);
  const args = fields.bytes(REQUEST.arguments);
  const caller = fields.bytes(REQUEST.caller);
  if (fields.at !== end || fields.isBroken) return undefined;
  const value = new LazyRequest(method, name, args, caller);
  return { $typeName: "toolbay.v1.HostFrame", call: BigInt(call), body: { case: "request", value } };
}

/** Few handlers ask who is calling. */
class LazyRequest implements Request {
  readonly $typeName = "toolbay.v1.Request";
  readonly streamed = false;
  readonly method: Method;
  readonly name: string;
  arguments: Uint8Array;
  #caller: Uint8Array | Caller;

  constructor(method: Method, name: string, args: Uint8Array, caller: Uint8Array) {
    this.method = method;
    this.name = name;
    this.arguments = args;
    this.#caller = caller;
  }

  get caller(): Caller | undefined {
    if (this.#caller === EMPTY) return undefined;
    if (this.#caller instanceof Uint8Array)
      this.#caller = fromBinary(CallerSchema, this.#caller, SKIP_UNKNOWN);
    return this.#caller;
  }
}

/** Takes each field if it comes next, and otherwise gives its default. */
class Fields {
  at: number;
  isBroken = false;
  readonly #data: Buffer;
  readonly #end: number;

  constructor(data: Buffer, start: number, end: number) {
    this.#data = data;
    this.at = start;
    this.#end = end;
  }

  number(tag: number): number {
    if (this.at === this.#end || this.#data[this.at] !== tag) return 0;
    let value = 0;
    // Seven bytes are as many as a number holds exactly.
    for (let scale = 1; scale < 2 ** 49 && this.at + 1 < this.#end; scale *= 0x80) {
      const byte = this.#data[++this.at] ?? 0;
      value += (byte & 0x7f) * scale;
      if (byte < 0x80) {
        this.at++;
        return value;
      }
    }
    this.isBroken = true;
    return 0;
  }

  /** Returns where the field's bytes began. */
  skip(tag: number): number {
    const length = this.number(tag);
    const start = this.at;
    if (length > this.#end - start) this.isBroken = true;
    else this.at += length;
    return start;
  }

  bytes(tag: number): Uint8Array {
    const start = this.skip(tag);
    return start === this.at ? EMPTY : view(this.#data, start, this.at);
  }
}
