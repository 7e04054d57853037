import assert from "node:assert/strict";
import { test } from "node:test";
import { type Context, InputError, Server } from "toolbay";
import { z } from "zod";
import { bytes, connect, type Host, json, LIMITS, says, text } from "./host.js";

/** Opens a call, and hands its context to the test. */
async function open(caller = {}) {
  const server = new Server();
  let finish: (value?: unknown) => void = () => {};
  const started = new Promise<Context>((resolve) => {
    server.tool("t", {}, (_, ctx) => {
      resolve(ctx);
      return new Promise((resolve) => {
        finish = resolve;
      });
    });
  });
  const host = await connect(server);
  const call = host.begin("t", {}, { caller });
  return { host, call, ctx: await started, finish };
}

/** Gives every request of the next ask this result, and returns the requests. */
async function answer(host: Host, call: bigint, result: unknown) {
  const { requests } = await host.expect(call, "ask");
  const outcome = { case: "result", value: bytes(result) } as const;
  host.send(call, { case: "answers", value: { answers: requests.map(({ key }) => ({ key, outcome })) } });
  return requests.map(({ key, params }) => ({ key, params: json(params) }));
}

test("a signal that is first read after the cancel is aborted, with the host's reason", async () => {
  const { host, call, ctx, finish } = await open();
  host.cancel(call, "too slow");
  assert.deepEqual(await host.leftovers(), [], "the call lasts as long as its handler");
  assert.throws(() => ctx.signal.throwIfAborted(), { name: "AbortError", message: "too slow" });
  await assert.rejects(ctx.roots(), { name: "AbortError" });
  finish("late");
  assert.deepEqual(await host.result(call), says("late"));
});

test("a call that is cancelled during validation does not start", async (t) => {
  let pass = (_: boolean) => {};
  const passed = new Promise<boolean>((resolve) => {
    pass = resolve;
  });
  const server = new Server();
  const handler = t.mock.fn();
  server.tool("t", { input: z.object({}).refine(() => passed) }, handler);
  const host = await connect(server);
  const call = host.begin("t");
  host.cancel(call);
  await host.leftovers();
  pass(true);
  assert.equal((await host.expect(call, "fault")).code, -32800);
  assert.equal(handler.mock.callCount(), 0);
});

test("nothing is sent for a call that is over", async (t) => {
  const stderr = t.mock.method(console, "error", () => {});
  const { host, call, ctx, finish } = await open();
  const unsent = ctx.roots();
  finish();
  await host.result(call);
  ctx.progress(1);
  ctx.detach();
  ctx.enable("t");
  ctx.log("info", "late");
  await assert.rejects(unsent, { message: "the call is over" });
  assert.deepEqual(await host.leftovers(), []);
  assert.deepEqual(stderr.mock.calls[0]?.arguments.slice(1), ["info", "late"]);
});

test("any data can be logged", async () => {
  const { host, call, ctx } = await open();
  for (const [data, wanted] of [
    [1n, /^1n$/],
    [undefined, /^undefined$/],
    [new RangeError("far"), /^RangeError: far$/],
    ["\0".repeat(20_000), /\.\.\. \(120002 bytes in all\)$/],
  ] as const) {
    ctx.log("info", data, "世".repeat(20_000));
    assert.match(json((await host.expect(call, "log")).data), wanted);
  }
});

test("a visibility change that cannot be sent throws", async () => {
  const { ctx } = await open();
  assert.throws(() => ctx.allow("x".repeat(LIMITS.maxFrameBytes)), /over the host's limit/);
  // @ts-expect-error
  assert.throws(() => ctx.allow(["a"]), /an argument of its own/);
});

test("sampling passes its options on, and joins the reply's text", async () => {
  const { host, call, ctx } = await open();
  const sample = ctx.sample(["a", { role: "assistant", content: "b" }], { temperature: 0 });
  const raw = { model: "m", content: [text("x"), { type: "image" }, text("y")] };
  const messages = [
    { role: "user", content: text("a") },
    { role: "assistant", content: text("b") },
  ];
  assert.deepEqual(await answer(host, call, raw), [
    { key: "sampling-1", params: { messages, maxTokens: 1024, temperature: 0 } },
  ]);
  assert.deepEqual(await sample, { text: "x\ny", model: "m", raw });
});

test("a root has a path if it is local", async () => {
  const { host, call, ctx } = await open();
  const roots = ctx.roots();
  await answer(host, call, { roots: [{ uri: "file:///a%20b" }, { uri: "git://c" }] });
  assert.deepEqual(
    (await roots).map(({ path }) => path),
    ["/a b", undefined],
  );
});

test("a form is flat, and its answer is parsed", async () => {
  const { host, call, ctx } = await open();
  const size = z.enum(["s", "l"]).meta({ id: "Size" });
  const form = z.object({ size, others: z.array(size).optional(), gift: z.boolean().default(false) });

  const accepted = ctx.elicit("Size?", form);
  const [request] = await answer(host, call, { action: "accept", content: { size: "s" } });
  const choice = { type: "string", enum: ["s", "l"] };
  assert.deepEqual(request?.params.requestedSchema, {
    type: "object",
    properties: {
      size: choice,
      others: { type: "array", items: choice },
      gift: { type: "boolean", default: false },
    },
    required: ["size"],
  });
  assert.deepEqual(await accepted, { action: "accept", value: { size: "s", gift: false } });

  const declined = ctx.elicit("Size?", form);
  await answer(host, call, { action: "decline" });
  assert.deepEqual(await declined, { action: "decline" });

  const unfit = ctx.elicit("Size?", form);
  await answer(host, call, { action: "accept", content: { size: "m" } });
  await assert.rejects(unfit, { name: "InputError", code: -32602 });

  await assert.rejects(ctx.elicit("Where?", z.object({ at: z.object({}) })), /the form field "at"/);
});

test("a URL's request is the same on a rerun, and known params match in any order", async () => {
  const first = await open({ idempotencyKey: "k" });
  void first.ctx.elicitUrl("Sign in", "https://example.com");
  const [request] = await answer(first.host, first.call, { action: "accept" });
  assert.match(request?.params.elicitationId, /^k-/);

  const params = bytes(Object.fromEntries(Object.entries(request?.params).reverse()));
  const outcome = { case: "result", value: bytes({ action: "accept" }) };
  const { ctx } = await open({ idempotencyKey: "k", answers: [{ key: request?.key, params, outcome }] });
  assert.equal((await ctx.elicitUrl("Sign in", "https://example.com")).action, "accept");
});

test("questions past the host's limit wait for answers", async () => {
  const { host, call, ctx } = await open();
  const all = Promise.all(Array.from({ length: LIMITS.maxOpenInputs + 1 }, () => ctx.roots()));
  assert.equal((await answer(host, call, { roots: [] })).length, LIMITS.maxOpenInputs);
  assert.equal((await answer(host, call, { roots: [] })).length, 1);
  assert.deepEqual(await all, [[], [], [], []]);
});

test("large questions are spread over frames, and one that fits none is refused", async () => {
  const { host, call, ctx } = await open();
  await assert.rejects(ctx.sample("x".repeat(LIMITS.maxFrameBytes)), { name: "InputError", code: -32602 });
  for (const key of ["a", "b"]) void ctx.sample("x".repeat(5000), { key });
  for (const key of ["a", "b"])
    assert.deepEqual(
      (await answer(host, call, {})).map((asked) => asked.key),
      [key],
    );
  await assert.rejects(ctx.roots({ key: "a" }), /used twice/);
});

test("a missing capability that the handler does not catch goes back as a fault", async () => {
  const { host, call, ctx, finish } = await open();
  const roots = ctx.roots({ key: "k" });
  await host.expect(call, "ask");
  const outcome = { case: "fault", value: { code: -32021, message: "no", data: bytes({ a: 1 }) } } as const;
  host.send(call, { case: "answers", value: { answers: [{ key: "k", outcome }] } });
  finish(roots);
  const { code, data } = await host.expect(call, "fault");
  assert.deepEqual([code, json(data)], [-32021, { a: 1 }]);
  await assert.rejects(roots, InputError);
});
