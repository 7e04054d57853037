import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { Writable } from "node:stream";
import { test } from "node:test";
import { create, fromBinary, fromJson, type JsonValue, toBinary, toJson } from "@bufbuild/protobuf";
import { Channel } from "../src/channel.js";
import { encodeFrame, encodeResult, FrameReader } from "../src/frames.js";
import { type HostFrame, HostFrameSchema, Method, ToolFrameSchema } from "../src/gen/wire_pb.js";
import { decodeRequest } from "../src/request.js";

const golden: { name: string; from: string; hex: string; message: JsonValue }[] = JSON.parse(
  readFileSync(new URL("../../../proto/golden.json", import.meta.url), "utf8"),
);
const framed = (hex: string) => (hex.length / 2).toString(16).padStart(8, "0") + hex;

/** The library sees only own properties, and a request's caller may be behind a getter. */
function asJson(frame: HostFrame): JsonValue {
  if (frame.body.case !== "request") return toJson(HostFrameSchema, frame);
  const value = { ...frame.body.value, caller: frame.body.value.caller };
  return toJson(HostFrameSchema, { ...frame, body: { case: "request", value } });
}

for (const { name, hex, message } of golden.filter(({ from }) => from === "tool")) {
  test(`the golden frame "${name}" is encoded`, () => {
    const { call, body } = fromJson(ToolFrameSchema, message);
    assert.equal(encodeFrame(call, body).toString("hex"), framed(hex));
    if (body.case === "result") {
      const json = Buffer.from(body.value).toString();
      assert.equal(encodeResult(call, json, body.value.length).toString("hex"), framed(hex));
    }
  });
}

test("the host's golden frames are decoded, however the reads cut them", () => {
  const frames = golden.filter(({ from }) => from === "host");
  const data = Buffer.from(frames.map(({ hex }) => framed(hex)).join(""), "hex");
  assert.ok(frames.length > 0);
  for (let size = 1; size <= data.length; size++) {
    const reader = new FrameReader();
    const got: JsonValue[] = [];
    for (let at = 0; at < data.length; at += size) {
      reader.read(data.subarray(at, at + size), 1024, (frame) => got.push(asJson(frame)));
    }
    assert.deepEqual(
      got,
      frames.map(({ message }) => message),
    );
  }
});

test("the short cut for requests agrees with the library, on damaged frames too", () => {
  const read = (decode: () => HostFrame | undefined) => {
    try {
      const frame = decode();
      return frame && asJson(frame);
    } catch {
      return undefined;
    }
  };
  let taken = 0;
  for (const call of [1n, 128n, 2n ** 49n - 1n, 2n ** 53n + 1n]) {
    const value = {
      method: Method.CALL_TOOL,
      name: "é",
      arguments: new Uint8Array(130),
      caller: { principal: "p" },
    };
    const whole = toBinary(
      HostFrameSchema,
      create(HostFrameSchema, { call, body: { case: "request", value } }),
    );
    const cuts = [...whole.keys()].map((at) => Buffer.from(whole.subarray(0, at + 1)));
    const dents = [...whole.keys()].map((at) => Buffer.from(whole.with(at, 0x12)));
    for (const data of [...cuts, ...dents]) {
      const general = read(() => fromBinary(HostFrameSchema, data));
      const quick = read(() => decodeRequest(data, 0, data.length));
      if (quick && general) assert.deepEqual(quick, general);
      if (quick) taken++;
    }
    assert.equal(Boolean(decodeRequest(Buffer.from(whole), 0, whole.length)), call < 2n ** 49n);
  }
  assert.ok(taken > 300);
});

test("the short cut for results agrees with the library where varints grow", () => {
  for (const call of [1n, 127n, 128n, 2n ** 53n + 1n, 2n ** 64n - 1n]) {
    for (const size of [2, 127, 128, 16383, 16384]) {
      const json = `é${"x".repeat(size - 2)}`;
      assert.deepEqual(
        encodeResult(call, json, size),
        encodeFrame(call, { case: "result", value: Buffer.from(json) }),
      );
    }
  }
});

test("an oversized frame is refused at its prefix", () => {
  assert.throws(
    () => new FrameReader().read(Buffer.from("00000401", "hex"), 1024, () => {}),
    /over the limit/,
  );
});

test("the frames of one tick share a write", async () => {
  const writes: Buffer[] = [];
  const channel = new Channel(new Writable({ write: (data, _, done) => done(void writes.push(data)) }));
  for (const value of [1n, 2n]) channel.send(0n, { case: "pong", value });
  await new Promise(setImmediate);
  assert.deepEqual(writes, [Buffer.from(framed("3001") + framed("3002"), "hex")]);
});

test("a stalled socket drops logs and refuses other notices, in place of queueing without end", () => {
  const socket = new Writable({ write() {} });
  const channel = new Channel(socket);
  const data = Buffer.alloc(1 << 20);
  for (let count = 0; count < 64; count++) channel.report(1n, { case: "log", value: { data } });
  assert.equal(socket.writableLength >> 20, 16);
  assert.throws(() => channel.notify(0n, { case: "resourceChanged", value: "a://b" }), /too much is waiting/);
});
