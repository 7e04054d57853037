// Definitions, arguments, results and failures of single calls.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { onEveryFront, range, test, textOf } from "./harness.mjs";

const AWKWARD = 'é "日本" \\ 🦀\n';

// Large values are compared by digest, since a diff of them would take minutes.
const sha256 = (data) => createHash("sha256").update(data).digest("hex");

onEveryFront((front) => {
  const host = front.sharedHost("calls.py");

  test("the host introduces itself", () => {
    assert.equal(host.client.getServerVersion().name, "toolbay");
    assert.equal(host.client.getServerCapabilities().tools.listChanged, true);
    assert.equal(host.client.getInstructions(), "Measure twice.");
  });

  test("a definition reaches the client", async () => {
    const [{ inputSchema, ...greet }] = (await host.client.listTools()).tools;
    assert.deepEqual(greet, {
      name: "greet",
      title: "Greeter",
      description: "Say hello.",
      annotations: { readOnlyHint: true },
    });
    assert.deepEqual(inputSchema.required, ["name"]);
    assert.deepEqual(inputSchema.properties.name, { type: "string", description: "Who to greet." });
  });

  test("a call returns text, and what it prints goes to stderr", async () => {
    assert.equal(await host.text("greet", { name: AWKWARD, tone: "formal" }), `Dear ${AWKWARD}`);
    assert.equal(await host.printed("printing is"), "[calls] printing is not part of the protocol");
  });

  test("structured output", async () => {
    const { tools } = await host.client.listTools();
    assert.deepEqual(tools.find((tool) => tool.name === "measure").outputSchema.required, ["area", "square"]);
    const result = await host.call("measure", { size: { width: 3, height: 3 } });
    assert.deepEqual(result.structuredContent, { area: 9, square: true });
    assert.deepEqual(JSON.parse(textOf(result)), result.structuredContent);
  });

  test("an image", async () => {
    const data = Buffer.from(range(256)).toString("base64");
    assert.deepEqual((await host.call("picture", { data })).content, [
      { type: "text", text: "A caption" },
      { type: "image", mimeType: "image/png", data },
    ]);
  });

  test("wrong arguments are explained", async () => {
    assert.match(await host.error("greet", { nmae: "Ada" }), /did you mean `name`\?/);
    assert.match(await host.error("greet", { name: "Ada", tone: "formel" }), /did you mean `formal`\?/);
    assert.match(await host.error("greet"), /`name` is required/);
    const size = { width: "2", height: 1 };
    assert.match(await host.error("measure", { size }), /`size.width` must be an integer/);
  });

  test("an unknown tool gets a suggestion", () => host.refuses("gret", /did you mean `greet`\?/));

  test("tool errors are results", async () => {
    assert.equal(await host.error("fail", { how: "politely" }), "out of tea");
    assert.equal(await host.error("fail", { how: "exception" }), "ValueError: too hot");
  });

  test("a fault is a protocol error", async () => {
    const fault = { code: 4711, message: /the kettle is broken/, data: { part: "lid" } };
    await assert.rejects(host.call("fail", { how: "fault" }), fault);
  });

  test("half a surrogate pair, as slicing a string leaves, is repaired", async () => {
    assert.equal(await host.text("greet", { name: "🦀".slice(0, 1) }), "Hi \ufffd");
  });

  for (const [size, text, times] of [
    ["small", AWKWARD, 3],
    ["4 MiB", AWKWARD.repeat(2000), 100],
  ]) {
    test(`streamed text, ${size}`, async () => {
      const chunks = range(times).map((number) => number + text);
      assert.equal(sha256(await host.text("stream_text", { text, times })), sha256(chunks.join("")));
    });
  }

  test("streamed bytes", async () => {
    // Chunks that are no multiple of three bytes end in the middle of a base64 group.
    const [{ resource }] = (await host.call("stream_bytes", { size: 10_001, times: 300 })).content;
    assert.equal(resource.mimeType, "application/octet-stream");
    const expected = Buffer.concat(range(300).map((number) => Buffer.alloc(10_001, number)));
    assert.equal(sha256(resource.blob), sha256(expected.toString("base64")));
  });

  test("a stream that fails keeps its text and says why", async () => {
    assert.equal(await host.error("stream_text", { text: ".", times: 2, then_fail: true }), "0.1.\nran dry");
  });

  test("a result of several MiB", async () => {
    const text = await host.text("repeat", { text: AWKWARD, times: 200_000 });
    assert.equal(sha256(text), sha256(AWKWARD.repeat(200_000)));
  });

  test("arguments of several MiB", async () => {
    const text = AWKWARD.repeat(200_000);
    assert.equal(await host.text("digest", { text }), sha256(text));
  });
});
