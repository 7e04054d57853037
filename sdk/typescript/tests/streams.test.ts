import assert from "node:assert/strict";
import { getEventListeners, once } from "node:events";
import { PassThrough, Readable } from "node:stream";
import { mock, test } from "node:test";
import { Fault, Server, type ToolHandler } from "toolbay";
import { StreamKind } from "../src/gen/wire_pb.js";
import { connect, fails, LIMITS } from "./host.js";

mock.method(console, "error", () => {});

async function start(handler: ToolHandler) {
  const server = new Server();
  server.tool("t", {}, handler);
  const host = await connect(server);
  return { host, call: host.begin("t") };
}

test("a Node stream is streamed", async () => {
  const { host, call } = await start(async () => Readable.from([Buffer.from("a"), Buffer.from("b")]));
  const { header, data } = await host.stream(call);
  assert.deepEqual([header.kind, String(data)], [StreamKind.BINARY, "ab"]);
});

test("a character that is split between chunks is kept", async () => {
  const { host, call } = await start(function* () {
    yield* ["a\ud83e", "", "\udd80", "\ud83e"];
  });
  assert.equal(String((await host.stream(call)).data), "a🦀\ufffd");
});

test("a generator may reuse its buffer", async () => {
  const { host, call } = await start(function* () {
    const buffer = Buffer.alloc(3000);
    for (const letter of "abc") yield buffer.fill(letter);
  });
  assert.equal(
    String((await host.stream(call)).data),
    [..."abc"].map((letter) => letter.repeat(3000)).join(""),
  );
});

test("a failure before the first chunk is an ordinary error result", async () => {
  const { host, call } = await start(function* () {
    yield 1;
  });
  const message = "TypeError: a stream yields strings or Uint8Arrays, not a value of type number";
  assert.deepEqual(await host.result(call), fails(message));
});

test("text and bytes cannot be mixed", async () => {
  const { host, call } = await start(function* () {
    yield* ["a", Buffer.from("b")];
  });
  const { last } = await host.stream(call);
  assert.ok(last.case === "end" && last.value.isError);
  assert.match(last.value.message, /not both/);
});

test("a fault may end a stream", async () => {
  const { host, call } = await start(function* () {
    yield "a";
    throw new Fault(7, "no");
  });
  const { last } = await host.stream(call);
  assert.equal(last.case === "fault" && last.value.code, 7);
});

test("a cancel closes a generator that waits for credit, before the call ends", async () => {
  const { host, call } = await start(async function* (_, ctx) {
    try {
      yield "x".repeat(LIMITS.streamWindowBytes + 1);
    } finally {
      ctx.log("info", "closed");
    }
  });
  await host.expect(call, "header");
  for (let sent = 0; sent < LIMITS.streamWindowBytes; ) sent += (await host.expect(call, "chunk")).length;
  host.cancel(call);
  await host.expect(call, "log");
  assert.equal((await host.expect(call, "fault")).code, -32800);
});

/** Cancels a call that has sent one chunk and waits for the next. */
async function cancelWhenIdle(handler: ToolHandler) {
  const { host, call } = await start(handler);
  await host.expect(call, "header");
  await host.expect(call, "chunk");
  host.cancel(call);
  assert.equal((await host.expect(call, "fault")).code, -32800);
}

test("a cancel destroys an idle Node stream", async () => {
  const stream = new PassThrough();
  stream.write("a");
  await cancelWhenIdle(() => stream);
  assert.ok(stream.destroyed);
});

test("a cancel reaches an idle web stream", async () => {
  const cancel = mock.fn(() => {});
  await cancelWhenIdle(() => new ReadableStream({ start: (queue) => queue.enqueue("a"), cancel }));
  assert.equal(cancel.mock.callCount(), 1);
});

test("a cancel closes an idle iterator, even if its next() never settles", async () => {
  const steps = [{ value: "a" }];
  const iterator = {
    next: async () => steps.pop() ?? new Promise(() => {}),
    return: mock.fn(async () => ({ done: true })),
  };
  await cancelWhenIdle(() => ({ [Symbol.asyncIterator]: () => iterator }));
  assert.equal(iterator.return.mock.callCount(), 1);
});

test("a stream that is returned after a cancel is destroyed", async () => {
  const stream = new PassThrough();
  const { host, call } = await start((_, { signal }) => once(signal, "abort").then(() => stream));
  host.cancel(call);
  assert.equal((await host.expect(call, "fault")).code, -32800);
  assert.ok(stream.destroyed);
});

test("a stream's chunks share one listener for the cancel", async () => {
  let listeners = 0;
  const { host, call } = await start((_, { signal }) =>
    Readable.from("a".repeat(100).split("")).on("end", () => {
      listeners = getEventListeners(signal, "abort").length;
    }),
  );
  assert.deepEqual([(await host.stream(call)).data.length, listeners], [100, 1]);
});

test("a Node stream's error ends the stream as an error", async () => {
  const stream = new PassThrough();
  stream.write("a");
  const { host, call } = await start(() => stream);
  await host.expect(call, "header");
  await host.expect(call, "chunk");
  stream.destroy(new Error("no"));
  const { isError, message } = await host.expect(call, "end");
  assert.deepEqual([isError, message], [true, "Error: no"]);
});

test("a generator that needs no credit and never waits still lets a cancel in", async () => {
  const { host, call } = await start(function* () {
    for (;;) yield "";
  });
  await host.expect(call, "header");
  await new Promise(setImmediate);
  host.cancel(call);
  assert.equal((await host.expect(call, "fault")).code, -32800);
});

test("a large result that comes after a cancel does not wait for credit", async () => {
  const { host, call } = await start(async (_, { signal }) => {
    await once(signal, "abort");
    return "x".repeat(20_000);
  });
  host.cancel(call);
  const { last } = await host.stream(call);
  assert.equal(last.case === "fault" && last.value.code, -32800);
});

test("arguments whose stream ends in an error never reach the handler", async () => {
  const server = new Server();
  const handler = mock.fn();
  server.tool("t", {}, handler);
  const host = await connect(server);
  const call = host.begin("t", {}, { streamed: true });
  host.send(call, { case: "end", value: { isError: true } });
  assert.equal((await host.expect(call, "fault")).code, -32800);
  assert.equal(handler.mock.callCount(), 0);
});
