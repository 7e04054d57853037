import assert from "node:assert/strict";
import { test } from "node:test";
import { type Schema, Server } from "toolbay";
import { z } from "zod";
import * as mini from "zod/mini";
import { connect, fails, says } from "./host.js";

const nothing = () => {};

test("a definition has its options, and the schema of what goes in", async () => {
  const server = new Server();
  const input = z.object({ to: z.string().describe("Where."), seats: z.number().default(1) });
  const shared = {
    title: "Book",
    description: "Books.",
    annotations: { readOnlyHint: false },
    icons: [{ src: "a:b" }],
  };
  server.tool("book", { ...shared, input, meta: { a: 1 }, extra: { later: true } }, nothing);
  server.tool("bare", {}, nothing);
  const properties = { to: { type: "string", description: "Where." }, seats: { type: "number", default: 1 } };
  assert.deepEqual((await connect(server)).tools, [
    {
      name: "book",
      ...shared,
      inputSchema: { type: "object", properties, required: ["to"] },
      _meta: { a: 1 },
      later: true,
    },
    { name: "bare", inputSchema: { type: "object", properties: {}, additionalProperties: false } },
  ]);
});

test("a transform in the output needs a pipe after it", async () => {
  const server = new Server();
  const length = z.string().transform((word) => word.length);
  assert.throws(() => server.tool("bare", { output: length }, () => "abc"), /has no JSON Schema/);
  server.tool("piped", { output: length.pipe(z.number()) }, () => "abc");
  assert.deepEqual((await (await connect(server)).run("piped")).structuredContent, { result: 3 });
});

test("transforms and async refinements run, and a refusal says where", async () => {
  const server = new Server();
  const word = z.string().refine(async (word) => word !== "no", "say yes");
  const input = z.object({ words: z.array(word.transform((word) => word.length)) });
  server.tool("lengths", { input }, ({ words }) => words.map((length) => length.toFixed(1)).join());
  const host = await connect(server);
  assert.deepEqual(await host.run("lengths", { words: ["a", "abc"] }), says("1.0,3.0"));
  assert.deepEqual(
    await host.run("lengths", { words: ["a", "no"] }),
    fails("invalid arguments: words.1: say yes"),
  );
  assert.deepEqual(await host.run("lengths", []), fails("invalid arguments: they are not an object"));
  const garbled = host.begin("lengths", {}, { arguments: Buffer.from("{") });
  assert.deepEqual(await host.result(garbled), fails("invalid arguments: they are not JSON"));
});

test("a Standard Schema may be a function, and give paths as objects", async () => {
  const jsonSchema = () => ({ type: "object", title: "own" });
  const input: Schema = Object.assign(() => {}, {
    "~standard": {
      version: 1 as const,
      vendor: "own",
      validate: () => ({ issues: [{ message: "never", path: [{ key: "a" }, { key: 0 }] }] }),
      jsonSchema: { input: jsonSchema, output: jsonSchema },
    },
  });
  const server = new Server();
  server.tool("own", { input }, nothing);
  const host = await connect(server);
  assert.deepEqual(host.tools[0].inputSchema, jsonSchema());
  assert.deepEqual(await host.run("own"), fails("invalid arguments: a.0: never"));
});

test("a plain JSON Schema goes as it is, and a union of objects says that it is an object", async () => {
  const server = new Server();
  const input = { $schema: "http://json-schema.org/draft-07/schema#", type: "object", required: ["a"] };
  server.tool("plain", { input }, (args) => String(args.a));
  server.tool(
    "union",
    { input: z.union([z.object({ a: z.string() }), z.object({ b: z.string() })]) },
    nothing,
  );
  const host = await connect(server);
  assert.deepEqual(host.tools[0].inputSchema, input);
  assert.deepEqual(await host.run("plain", { a: 1 }), says("1"));
  assert.equal(host.tools[1].inputSchema.type, "object");
});

test("output goes through its schema", async (t) => {
  t.mock.method(console, "error", nothing);
  const server = new Server();
  const output = z.object({ age: z.number().min(0), unit: z.string().default("years") });
  server.tool("age", { input: z.object({ age: z.number() }), output }, ({ age }) => ({ age, secret: "x" }));
  const host = await connect(server);
  assert.deepEqual(host.tools[0].outputSchema.required, ["age", "unit"]);
  assert.deepEqual((await host.run("age", { age: 3 })).structuredContent, { age: 3, unit: "years" });
  assert.match((await host.run("age", { age: -1 })).content[0].text, /does not fit the output schema: age: /);
});

test("output that is not an object is wrapped, and its references follow", async () => {
  type Tree = Tree[];
  const tree: z.ZodType<Tree, Tree> = z.lazy(() => z.array(tree));
  const server = new Server();
  server.tool("tree", { output: tree }, () => [[]]);
  server.tool("maybe", { output: z.object({ a: z.number() }).nullable() }, () => null);
  const host = await connect(server);
  const result = { type: "array", items: { $ref: "#/properties/result" } };
  assert.deepEqual(host.tools[0].outputSchema, {
    type: "object",
    properties: { result },
    required: ["result"],
  });
  assert.deepEqual(await host.run("tree"), { ...says("[[]]"), structuredContent: { result: [[]] } });
  assert.deepEqual((await host.run("maybe")).structuredContent, { result: null });
});

test("mistakes are caught at registration, and most by the compiler too", () => {
  const server = new Server();
  server.tool("taken", {}, nothing);
  assert.throws(() => server.tool("taken", {}, nothing), /"taken" is registered twice/);
  assert.throws(() => server.tool("t", { input: { a: z.string() } }, nothing), /must be one schema/);
  assert.throws(() => server.tool("t", { input: z.string() }, nothing), /input of "t" must be an object/);
  assert.throws(() => server.tool("t", { input: z.object({ at: z.date() }) }, nothing), /has no JSON Schema/);
  assert.throws(() => server.resource("a://{b}/{b}", {}, nothing), /each name once/);
  assert.throws(() => server.resource("a://{?b}", {}, nothing), /cannot use \{\?b\}/);
  assert.throws(() => new Server({ concurrency: -1 }), /number of calls/);
  // @ts-expect-error
  assert.throws(() => server.tool("t", { input: mini.object({}) }, nothing), /does not implement/);
  // @ts-expect-error
  assert.throws(() => server.tool("t", nothing), /write server\.tool\(/);
  // @ts-expect-error
  assert.throws(() => server.tool("t", { task: "always" }, nothing), /task is/);
  // @ts-expect-error
  assert.throws(() => server.resource("a://{b}", { complete: { c: [] } }, nothing), /no argument "c"/);
  // @ts-expect-error
  assert.throws(() => server.before("b", { tools: "echo" }, nothing), /array of globs/);
  // @ts-expect-error
  assert.throws(() => server.log("loud", ""), /a log level is one of/);

  // @ts-expect-error: there is no `b`.
  server.tool("arguments", { input: z.object({ a: z.string() }) }, ({ b }) => b);
  // @ts-expect-error: `a` is a string.
  server.tool("annotated", { input: z.object({ a: z.string() }) }, ({ a }: { a: number }) => a);
  // @ts-expect-error: `a` is a number.
  server.tool("output", { output: z.object({ a: z.number() }) }, async () => ({ a: "1" }));
  // @ts-expect-error: there is no `c`.
  server.resource("a://{+b}", {}, ({ b, c }) => b + c);
});
