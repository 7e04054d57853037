import assert from "node:assert/strict";
import { mock, test } from "node:test";
import { audio, Fault, image, Result, resource, Server, ToolError } from "toolbay";
import { connect, fails, json, says, text } from "./host.js";

mock.method(console, "error", () => {});

const data = Uint8Array.of(9, 0, 1, 255).subarray(1);
const png = { type: "image", data: "AAH/", mimeType: "image/png" };

async function start(handler: () => unknown, mimeType?: string) {
  const server = new Server();
  server.tool("t", { mimeType }, handler);
  return connect(server);
}

const thrower = (error: unknown) => () => {
  throw error;
};

const RESULTS: [string, () => unknown, unknown, string?][] = [
  ["nothing", () => {}, { content: [] }],
  ["null", () => null, { content: [] }],
  ["zero", () => 0, says("0")],
  ["an array", () => ["a", 1], says('["a",1]')],
  ["a date", () => new Date(0), says("1970-01-01T00:00:00.000Z")],
  ["a promise", async () => "later", says("later")],
  [
    "data that looks like a block",
    () => ({ type: "x" }),
    { ...says('{"type":"x"}'), structuredContent: { type: "x" } },
  ],
  ["a lone surrogate", () => "\ud800 \\ud800 \\\udfff 🦀", says("\ufffd \\ud800 \\\ufffd 🦀")],
  ["a block", () => image(data, "image/png"), { content: [png] }],
  [
    "blocks and text",
    () => ["a", audio(data, "audio/wav"), resource({ uri: "a://b", text: "c" })],
    {
      content: [
        text("a"),
        { type: "audio", data: "AAH/", mimeType: "audio/wav" },
        { type: "resource", resource: { uri: "a://b", text: "c" } },
      ],
    },
  ],
  ["an image's bytes", () => data, { content: [png] }, "image/png"],
  [
    "other bytes",
    () => data,
    {
      content: [
        {
          type: "resource",
          resource: { uri: "toolbay://results/t", mimeType: "application/octet-stream", blob: "AAH/" },
        },
      ],
    },
  ],
  [
    "a Result",
    () => new Result({ structuredContent: { a: 1 }, isError: true, _meta: { b: 2 }, later: 3 }),
    { ...fails('{"a":1}'), structuredContent: { a: 1 }, _meta: { b: 2 }, later: 3 },
  ],
  ["a function", () => () => {}, fails("TypeError: a value of type function has no JSON form")],
  ["a rejection", () => Promise.reject(new RangeError("far")), fails("RangeError: far")],
  ["a thrown string", thrower("oops"), fails("oops")],
  ["a thrown undefined", thrower(undefined), fails("undefined")],
  ["a thrown object", thrower({ why: 1 }), fails("{ why: 1 }")],
];

for (const [name, handler, wanted, mimeType] of RESULTS) {
  test(`the result of ${name}`, async () => {
    assert.deepEqual(await (await start(handler, mimeType)).run("t"), wanted);
  });
}

test("a value that throws when it is looked at fails only its call", async () => {
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  const host = await start(thrower(proxy));
  assert.equal((await host.fault("t")).code, -32603);
  assert.deepEqual(await host.leftovers(), []);
});

test("a long error is streamed, and its end says so", async () => {
  const message = "x".repeat(20_000);
  const host = await start(thrower(new ToolError(message)));
  const { data, last } = await host.stream(host.begin("t"));
  assert.deepEqual(json(data), fails(message));
  assert.ok(last.case === "end" && last.value.isError);
});

test("a fault is cut to fit, and goes without data that cannot be sent", async () => {
  for (const data of [1n, "x".repeat(20_000)]) {
    const fault = await (await start(thrower(new Fault(7, "世".repeat(20_000), data)))).fault("t");
    assert.deepEqual([fault.code, fault.message[0], fault.data.length], [7, "世", 0]);
  }
});

test("results and blocks refuse what they cannot send", () => {
  assert.throws(() => new Fault(1.5, ""), /32-bit integer/);
  assert.throws(() => resource({ uri: "a://b", text: "", blob: data }), /either text or a blob/);
  // @ts-expect-error
  assert.throws(() => image("cat.png", "image/png"), /raw bytes/);
  // @ts-expect-error
  assert.throws(() => new Result("text"), /new Result\(\{ content \}\)/);
  // @ts-expect-error
  assert.throws(() => new Result({ content: [{ text: "a" }] }), /a block with a "type"/);
});
