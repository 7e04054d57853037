// Several servers in one catalog.

import assert from "node:assert/strict";
import { connect, sharedHost, test } from "./harness.mjs";

const host = sharedHost("several.toml");

test("tools are listed in the order of the config, under their prefixes", async () => {
  assert.deepEqual(await host.tools(), [
    ...["zulu__who", "zulu__only_zulu"],
    ...["a.who", "a.only_alpha"],
    ...["left__who", "only_left"],
    ...["right__who", "only_right"],
  ]);
});

test("each name reaches its own server", async () => {
  const calls = ["zulu__who", "a.who", "left__who", "right__who", "only_right"].map((name) =>
    host.text(name),
  );
  assert.deepEqual(await Promise.all(calls), ["zulu", "alpha", "left", "right", "only right"]);
});

test("a name that two servers want goes to neither", async () => {
  await host.refuses("who", /there is no tool `who`/);
  assert.match(await host.printed("more than one server wants the name `who`"), /`left__who`/);
});

test("instructions are joined and prompts are prefixed", async (t) => {
  const { client } = await connect(t, "advice.toml");
  assert.match(client.getInstructions(), /Measure twice\..*Keep notes short\./s);
  const [{ name }] = (await client.listPrompts()).prompts;
  assert.equal(name, "notes__review");
  const { messages } = await client.getPrompt({ name, arguments: { code: "x" } });
  assert.equal(messages[1].content.text, "x");
});

test("a broken server leaves the others working", async (t) => {
  const host = await connect(t, "one_broken.toml");
  assert.deepEqual(await host.tools(), ["sound__who", "sound__only_sound"]);
  assert.match(await host.error("broken__anything"), /server `broken` failed to start.*a screw is loose/s);
  assert.equal(await host.text("sound__who"), "sound");
  await host.printed("server `broken` failed to start");
});
