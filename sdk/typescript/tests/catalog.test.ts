import assert from "node:assert/strict";
import { mock, test } from "node:test";
import { image, Reject, Result, resource, Server } from "toolbay";
import { z } from "zod";
import { Method } from "../src/gen/wire_pb.js";
import { connect, json, LIMITS, says, text } from "./host.js";

mock.method(console, "error", () => {});

test("a run of changes is one catalog, and a name that is taken is replaced", async () => {
  const server = new Server({ instructions: "Be kind." });
  server.tool("a", {}, () => "old");
  server.tool("b", {}, () => {});
  server.resource("r://a", {}, () => "");
  server.prompt("p", {}, () => "");
  const host = await connect(server);

  server.tool("a", {}, () => "new");
  const removed = [
    server.removeTool("b"),
    server.removeResource("r://a"),
    server.removePrompt("p"),
    server.removeTool("b"),
  ];
  assert.deepEqual(removed, [true, true, true, false]);
  const { tools, resources, prompts, instructions } = await host.expect(0n, "catalog");
  assert.deepEqual([tools.length, resources, prompts, instructions], [1, [], [], "Be kind."]);
  assert.deepEqual(await host.run("a"), says("new"));
  assert.equal((await host.fault("b")).code, -32602);
  assert.deepEqual(await host.leftovers(), []);
});

test("an entry that would make the catalog too large is refused, and changes nothing", async () => {
  const server = new Server();
  server.tool("a", {}, () => "old");
  const host = await connect(server);
  const description = "x".repeat(LIMITS.maxFrameBytes);
  assert.throws(() => server.tool("a", { description }, () => "new"), /offer fewer or smaller/);
  assert.deepEqual(await host.run("a"), says("old"));
  assert.deepEqual(await host.leftovers(), []);
});

test("a URI goes to its own resource, or else to the first template that matches", async () => {
  const server = new Server();
  server.resource("f://a.b/{owner}/{+path}", {}, (variables) => variables);
  server.resource("f://a.b/x/y", {}, () => [resource({ uri: "f://1", text: "one" })]);
  const host = await connect(server);
  const read = async (uri: string) => (await host.run(uri, {}, Method.READ_RESOURCE)).contents;

  assert.deepEqual(await read("f://a.b/x/y"), [{ uri: "f://1", text: "one" }]);
  const uri = "f://a.b/%C3%A9%/b/c";
  assert.deepEqual(await read(uri), [
    { uri, mimeType: "application/json", text: '{"owner":"é%","path":"b/c"}' },
  ]);
  assert.equal((await host.fault("f://aXb/x/z", {}, Method.READ_RESOURCE)).code, -32002);
});

test("a resource may stream, and its exception is a fault", async () => {
  const server = new Server();
  server.resource("r://log", { mimeType: "text/csv" }, async function* () {
    yield "a,b";
  });
  server.resource("r://broken", {}, () => Promise.reject(new Error("no")));
  const host = await connect(server);
  const { header, data } = await host.stream(host.begin("r://log", {}, { method: Method.READ_RESOURCE }));
  assert.deepEqual([header.mimeType, String(data)], ["text/csv", "a,b"]);
  const { code, message } = await host.fault("r://broken", {}, Method.READ_RESOURCE);
  assert.deepEqual([code, message], [-32603, "Error: no"]);
});

test("a prompt lists and parses its arguments", async () => {
  const server = new Server();
  const input = z.object({ n: z.coerce.number().describe("How many.") });
  server.prompt("p", { description: "Counts.", input }, ({ n }) => [
    `${n + 1}`,
    { role: "assistant", content: image(new Uint8Array(), "image/png") },
  ]);
  const host = await connect(server);
  assert.deepEqual(host.catalog.prompts.map(json)[0].arguments, [
    { name: "n", description: "How many.", required: true },
  ]);
  assert.deepEqual(await host.run("p", { n: "2" }, Method.GET_PROMPT), {
    description: "Counts.",
    messages: [
      { role: "user", content: text("3") },
      { role: "assistant", content: { type: "image", data: "", mimeType: "image/png" } },
    ],
  });
  for (const args of [{}, { n: "two" }])
    assert.equal((await host.fault("p", args, Method.GET_PROMPT)).code, -32602);
});

test("a completer sees the other arguments, and its first hundred values are sent", async () => {
  const server = new Server();
  server.resource(
    "r://{a}/{b}",
    { complete: { b: async (typed, { a }) => Array.from({ length: 101 }, (_, at) => `${a}${typed}${at}`) } },
    () => "",
  );
  const host = await connect(server);
  const params = { argument: { name: "b", value: "y" }, context: { arguments: { a: "x" } } };
  const { values, total, hasMore } = (await host.run("r://{a}/{b}", params, Method.COMPLETE)).completion;
  assert.deepEqual([values[0], values.length, total, hasMore], ["xy0", 100, 101, true]);
  assert.equal((await host.fault("r://{a}/{b}", {}, Method.COMPLETE)).code, -32602);
});

test("hooks may change things in place, and fail closed", async () => {
  const server = new Server();
  server.before("add", {}, (call) => {
    call.arguments.by = call.server;
  });
  server.after("flag", {}, (_, result) => {
    result.isError = true;
  });
  server.after("withhold", {}, () => Promise.reject(new Reject()));
  // @ts-expect-error
  server.before("false", {}, () => false);
  // @ts-expect-error
  server.after("text", {}, () => "safe");
  const host = await connect(server);
  const seen = { server: "s", tool: "t", arguments: { a: 1 }, result: says("x") };

  assert.deepEqual(await host.run("add", seen, Method.BEFORE), { arguments: { a: 1, by: "s" } });
  assert.deepEqual(await host.run("flag", seen, Method.AFTER), { result: { ...says("x"), isError: true } });
  assert.deepEqual(await host.run("withhold", seen, Method.AFTER), { reject: "rejected" });
  assert.equal((await host.fault("false", seen, Method.BEFORE)).code, -32603);
  assert.equal((await host.fault("text", seen, Method.AFTER)).code, -32603);
  assert.equal((await host.fault("add", seen, Method.AFTER)).code, -32602);
});

test("mapText reaches resources and structured output, and no member can hide the text", () => {
  const make = (word: string) => ({
    content: [text(word), { type: "resource", resource: { uri: "a", text: word } }],
    structuredContent: { a: [word, 1] },
    text: "other",
  });
  const result = new Result(make("a"));
  assert.deepEqual(JSON.parse(JSON.stringify(result.mapText((word) => word.toUpperCase()))), make("A"));
  assert.equal(result.text, "a");
});

test("mapText leaves keys, blobs and _meta alone", () => {
  const init = {
    content: [{ type: "resource", resource: { uri: "a", blob: "aGk=" } }],
    structuredContent: { a: 1 },
    _meta: { a: "a" },
  };
  assert.deepEqual(JSON.parse(JSON.stringify(new Result(init).mapText(() => "***"))), init);
});
