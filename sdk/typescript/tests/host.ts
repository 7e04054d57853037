import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { Duplex, PassThrough } from "node:stream";
import { create, fromBinary, type MessageInitShape, toBinary } from "@bufbuild/protobuf";
import type { Server } from "toolbay";
import { Connection } from "../src/connection.js";
import { HostFrameSchema, Method, type ToolFrame, ToolFrameSchema } from "../src/gen/wire_pb.js";
import { catalogOf } from "../src/server.js";

type Out = NonNullable<MessageInitShape<typeof HostFrameSchema>["body"]>;
type Init<Case> = Extract<Out, { case: Case }>["value"];
type In = ToolFrame["body"];
type Value<Case> = Extract<In, { case: Case }>["value"];

export const LIMITS = { maxFrameBytes: 8192, streamWindowBytes: 4096, inlineBytes: 1024, maxOpenInputs: 3 };

export const bytes = (value: unknown) => Buffer.from(JSON.stringify(value));
export const json = (data: Uint8Array) => JSON.parse(Buffer.from(data).toString());
export const text = (text: string) => ({ type: "text", text });
export const says = (message: string) => ({ content: [text(message)] });
export const fails = (message: string) => ({ ...says(message), isError: true });

/** Plays the host, frame by frame. */
export class Host {
  readonly socket: Duplex;
  readonly #unread: ToolFrame[] = [];
  readonly #arrivals = new EventEmitter();
  #lastCall = 0n;

  constructor(socket: Duplex) {
    this.socket = socket;
    let data = Buffer.alloc(0);
    socket.on("data", (piece) => {
      data = Buffer.concat([data, piece]);
      while (data.length >= 4 && data.length >= 4 + data.readUInt32BE()) {
        const end = 4 + data.readUInt32BE();
        assert.ok(end - 4 <= LIMITS.maxFrameBytes, "a frame is over the limit");
        this.#unread.push(fromBinary(ToolFrameSchema, data.subarray(4, end)));
        data = data.subarray(end);
      }
      this.#arrivals.emit("frames");
    });
  }

  send(call: bigint, body: Out): void {
    const message = toBinary(HostFrameSchema, create(HostFrameSchema, { call, body }));
    const prefix = Buffer.alloc(4);
    prefix.writeUInt32BE(message.length);
    this.socket.write(Buffer.concat([prefix, message]));
  }

  greet(versions = [1]): void {
    this.send(0n, { case: "hello", value: { versions, limits: LIMITS } });
  }

  begin(name: string, args: unknown = {}, rest: Partial<Init<"request">> = {}): bigint {
    const value = { name, arguments: bytes(args), ...rest } as Init<"request">;
    this.send(++this.#lastCall, { case: "request", value });
    return this.#lastCall;
  }

  cancel(call: bigint, reason = ""): void {
    this.send(call, { case: "cancel", value: { reason } });
  }

  async next(call: bigint): Promise<In> {
    for (;;) {
      const at = this.#unread.findIndex((frame) => frame.call === call);
      const [frame] = at < 0 ? [] : this.#unread.splice(at, 1);
      if (frame) return frame.body;
      await once(this.#arrivals, "frames");
    }
  }

  async expect<Case extends In["case"]>(call: bigint, wanted: Case): Promise<Value<Case>> {
    const body = await this.next(call);
    assert.equal(body.case, wanted);
    return body.value as Value<Case>;
  }

  async result(call: bigint) {
    return json(await this.expect(call, "result"));
  }

  run(name: string, args: unknown = {}, method: Method = Method.CALL_TOOL) {
    return this.result(this.begin(name, args, { method }));
  }

  fault(name: string, args: unknown = {}, method: Method = Method.CALL_TOOL) {
    return this.expect(this.begin(name, args, { method }), "fault");
  }

  /** Reads a stream to its last frame, granting credit. */
  async stream(call: bigint) {
    const header = await this.expect(call, "header");
    const chunks = [];
    for (;;) {
      const last = await this.next(call);
      if (last.case !== "chunk") return { header, data: Buffer.concat(chunks), last };
      chunks.push(last.value);
      this.send(call, { case: "credit", value: BigInt(last.value.length) });
    }
  }

  /** All that was sent before a ping was answered, and has not been read. */
  async leftovers(): Promise<ToolFrame[]> {
    this.send(0n, { case: "ping", value: 1n });
    await this.expect(0n, "pong");
    return this.#unread;
  }
}

/** Serves in this process, over a pair of streams. */
export async function connect(server: Server) {
  const [up, down] = [new PassThrough(), new PassThrough()];
  void new Connection(Duplex.from({ readable: down, writable: up }), catalogOf(server), 0).serve();
  const host = new Host(Duplex.from({ readable: up, writable: down }));
  host.greet();
  const { catalog } = await host.expect(0n, "hello");
  assert.ok(catalog);
  return Object.assign(host, { catalog, tools: catalog.tools.map((tool) => json(tool.definition)) });
}
