// Every front with every kind of server.

import assert from "node:assert/strict";
import { realpathSync } from "node:fs";
import { after, describe } from "node:test";
import { pathToFileURL } from "node:url";
import { onEveryFront, said, test, textOf } from "./harness.mjs";
import { everyPeer, held } from "./peers.mjs";
import { scratch } from "./programs.mjs";

const CONFIGURED_ROOT = realpathSync(scratch());
const CLIENT_ROOT = "file:///projects/kiln";
const OPTIONS = { capable: true, answers: { "roots/list": () => ({ roots: [{ uri: CLIENT_ROOT }] }) } };

onEveryFront((front) => {
  for (const peer of everyPeer()) describe(`${peer}`, () => pairing(front, peer));
});

function pairing(front, peer) {
  const handshake = peer.era === "handshake";
  after(() => peer.stop());
  const host = front.sharedHost(peer.source(handshake ? { roots: [CONFIGURED_ROOT] } : {}), OPTIONS);

  test("a call reaches the server in its own protocol", async () => {
    assert.equal(await host.text("protocol"), peer.protocol);
  });

  test("structured output", async () => {
    const { tools } = await host.client.listTools();
    assert.deepEqual(tools.find(({ name }) => name === "add").outputSchema.required, ["sum"]);
    const result = await host.call("add", { a: 2, b: 3 });
    assert.deepEqual([result.structuredContent, JSON.parse(textOf(result))], [{ sum: 5 }, { sum: 5 }]);
  });

  test("progress, and another call meanwhile", async () => {
    const { call, reports } = await held(host, "north");
    assert.deepEqual(
      reports,
      [1, 2, 3].map((progress) => ({ progress, total: 3, message: `north ${progress}` })),
    );
    await host.text("release", { gate: "north" });
    assert.equal(await call, "north is open");
  });

  test("logs, from the level that the client wants", async () => {
    for (const levels of [["debug", "warning", "error"], ["error"]]) {
      const [topic] = levels;
      await host.setLogLevel(topic);
      await host.text("chatter", { topic });
      for (const level of levels) {
        assert.deepEqual(await host.heard("message").take(), { level, logger: "chatter", data: { topic } });
      }
    }
  });

  test("cancellation", async () => {
    const controller = new AbortController();
    const { call } = await held(host, "south", { signal: controller.signal });
    controller.abort("enough");
    await assert.rejects(call, /enough/);
    assert.equal(await host.text("outcome", { gate: "south" }), "cancelled");
  });

  test("sampling", async () => {
    const { params, text } = await host.answered("sample", said("Paris"), { prompt: "Capital?" });
    assert.deepEqual([params.messages[0].content.text, params.maxTokens], ["Capital?", 9]);
    assert.equal(text, "parrot said Paris");
  });

  test("elicitation, twice in one call", async () => {
    const call = host.text("interview");
    for (const [message, result] of [
      ["First?", { action: "accept", content: { word: "tea" } }],
      ["Second?", { action: "decline" }],
    ]) {
      const { params, answer } = await Promise.race([host.requests.take(), call]);
      assert.deepEqual([params.message, params.requestedSchema.required], [message, ["word"]]);
      answer(result);
    }
    assert.equal(await call, "tea decline");
  });

  test(`roots are the ${handshake ? "configured ones" : "client's"}`, async () => {
    assert.equal(await host.text("roots"), handshake ? pathToFileURL(CONFIGURED_ROOT).href : CLIENT_ROOT);
  });

  if (handshake) {
    test("roots are the client's once the server is not shared", async (t) => {
      const alone = await front.connect(t, peer.source({ share: "session" }), OPTIONS);
      assert.equal(await alone.text("roots"), CLIENT_ROOT);
    });
  }

  test("a resource, its update, and a template", async () => {
    const uri = "peer://board";
    const read = async (uri) => (await host.client.readResource({ uri })).contents;
    const { resources } = await host.client.listResources();
    assert.deepEqual(
      resources.map((resource) => resource.uri),
      [uri],
    );
    await host.subscribe(uri);
    await host.text("write", { text: "Buy tea." });
    assert.deepEqual(await host.heard("resources/updated").take(), { uri });
    assert.deepEqual(await read(uri), [{ uri, mimeType: "text/plain", text: "Buy tea." }]);

    const [template] = (await host.client.listResourceTemplates()).resourceTemplates;
    assert.equal(template.uriTemplate, "peer://echo/{word}");
    assert.equal((await read("peer://echo/hello"))[0].text, "hello");
  });

  test("a prompt, and completion of its argument", async () => {
    const [{ name }] = (await host.client.listPrompts()).prompts;
    const { messages } = await host.client.getPrompt({ name, arguments: { tone: "kind" } });
    assert.deepEqual(messages, [{ role: "user", content: { type: "text", text: "Be kind." } }]);
    const argument = { name: "tone", value: "b" };
    const { completion } = await host.client.complete({ ref: { type: "ref/prompt", name }, argument });
    assert.deepEqual(completion.values, ["blunt", "brief"]);
  });

  test("a change to the list of tools", async () => {
    await host.watchLists();
    assert.ok(!(await host.tools()).includes("sprout"));
    const changes = host.heard("tools/list_changed");
    changes.clear();
    await host.text("grow", { name: "sprout" });
    await changes.take();
    assert.ok((await host.tools()).includes("sprout"));
    assert.equal(await host.text("sprout"), await host.text("token"));
  });

  if (peer.transport === "http") {
    test("after the server restarts, calls and subscriptions go on", async () => {
      const token = await host.text("token");
      await host.subscribe("peer://board");
      const { call } = await held(host, "east");
      await Promise.all([peer.stop(), assert.rejects(call, /outcome is unknown/)]);
      await peer.start();
      assert.notEqual(await host.text("token"), token);
      host.heard("resources/updated").clear();
      await host.text("write", { text: "Back again." });
      assert.deepEqual(await host.heard("resources/updated").take(), { uri: "peer://board" });
    });
  }
}
