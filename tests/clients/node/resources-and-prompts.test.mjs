// Resources, prompts, completion, and changes to the catalog.

import assert from "node:assert/strict";
import { onEveryFront, range, test } from "./harness.mjs";

onEveryFront((front) => {
  const host = front.sharedHost("notes.py");

  async function read(uri) {
    const { contents } = await host.client.readResource({ uri });
    assert.equal(contents.length, 1);
    assert.equal(contents[0].uri, uri);
    return contents[0];
  }

  test("resources and templates are listed", async () => {
    const { resources } = await host.client.listResources();
    assert.deepEqual(
      resources.map(({ uri }) => uri),
      ["notes://index", "notes://logo", "notes://archive"],
    );
    assert.equal(resources[0].description, "The names of all notes.");
    const { resourceTemplates } = await host.client.listResourceTemplates();
    assert.deepEqual(resourceTemplates, [
      { name: "note", uriTemplate: "notes://note/{name}", mimeType: "text/markdown" },
    ]);
  });

  test("reading text, bytes, a stream and a template", async () => {
    assert.equal((await read("notes://index")).text, "tea team walk");
    assert.equal((await read("notes://logo")).blob, Buffer.from(range(256)).toString("base64"));
    assert.equal((await read("notes://archive")).text, `${range(1000).join("\n")}\n`);
    const uri = "notes://note/tea";
    assert.deepEqual(await read(uri), { uri, mimeType: "text/markdown", text: "Buy tea." });
  });

  test("a missing resource", async () => {
    const uri = "notes://note/nothing";
    await assert.rejects(read(uri), { data: { uri } });
  });

  test("only subscribed resources are announced", async () => {
    const [team, walk] = ["notes://note/team", "notes://note/walk"];
    const updates = host.heard("resources/updated");
    // Updates keep their order, so an unwanted one would be taken first.
    const unsubscribe = await host.subscribe(walk);
    await host.text("save", { name: "team", text: "Call Grace." });
    await host.text("save", { name: "walk", text: "Stay in." });
    assert.deepEqual(await updates.take(), { uri: walk });
    assert.equal((await read(walk)).text, "Stay in.");

    await unsubscribe();
    await host.subscribe(team);
    await host.text("save", { name: "walk", text: "Run." });
    await host.text("save", { name: "team", text: "Call Alan." });
    assert.deepEqual(await updates.take(), { uri: team });
  });

  test("prompts", async () => {
    const [review] = (await host.client.listPrompts()).prompts;
    assert.equal(review.description, "Review some code.");
    assert.deepEqual(
      review.arguments.map(({ name, required }) => (required ? name : `${name}?`)),
      ["code", "tone?"],
    );
    const prompt = await host.client.getPrompt({
      name: "review",
      arguments: { code: "x = 1", tone: "blunt" },
    });
    assert.deepEqual(prompt.messages, [
      { role: "user", content: { type: "text", text: "Be blunt." } },
      { role: "assistant", content: { type: "text", text: "x = 1" } },
    ]);
  });

  test("wrong requests for prompts are explained", async () => {
    const get = (name) => host.client.getPrompt({ name });
    await assert.rejects(get("reveiw"), { code: -32602, message: /did you mean `review`\?/ });
    await assert.rejects(get("review"), { code: -32602, message: /code/ });
  });

  test("completion", async () => {
    async function complete(ref, name, value, context) {
      return (await host.client.complete({ ref, argument: { name, value }, context })).completion.values;
    }
    const note = { type: "ref/resource", uri: "notes://note/{name}" };
    const review = { type: "ref/prompt", name: "review" };
    assert.deepEqual(await complete(note, "name", "te"), ["tea", "team"]);
    assert.deepEqual(await complete(review, "tone", "b"), ["blunt"]);
    assert.deepEqual(await complete(review, "code", "x", { arguments: { tone: "kind" } }), ["x (kind)"]);
  });

  test("changes to the catalog are announced", async () => {
    async function extrasAfter(tool) {
      const kinds = ["tools", "prompts", "resources"].map((kind) => host.heard(`${kind}/list_changed`));
      for (const kind of kinds) kind.clear();
      await host.text(tool);
      for (const kind of kinds) await kind.take();
      const { tools } = await host.client.listTools();
      const { prompts } = await host.client.listPrompts();
      const { resources } = await host.client.listResources();
      return [...tools, ...prompts, ...resources].filter(({ name }) => name === "extra").length;
    }
    await host.watchLists();
    assert.equal(await extrasAfter("add_extras"), 3);
    assert.equal(await host.text("extra"), "something extra");
    assert.equal(await extrasAfter("remove_extras"), 0);
    await host.refuses("extra", /there is no tool `extra`/);
  });
});
