// Hooks around calls, within one server and across servers.

import assert from "node:assert/strict";
import { connect, sharedHost, test } from "./harness.mjs";

const host = sharedHost("ungranted.toml");

const OWN_HOOKS = "x before10 before30 tool after30 after10";

const reachedTheTool = async () => (await host.call("seen")).structuredContent.result;

test("hooks rewrite in order of priority", async () => {
  assert.equal(await host.text("trace", { text: "x" }), OWN_HOOKS);
});

for (const [does, text, reason] of [
  ["rejects", "rejected", /not that word/],
  ["fails", "buggy", /a bug in the hook/],
  ["rewrites wrongly", "mistyped", /`text` must be a string/],
]) {
  test(`a hook that ${does} stops the call`, async () => {
    const before = await reachedTheTool();
    const error = await host.error("trace", { text });
    assert.match(error, /middleware `before_10` refused the call/);
    assert.match(error, reason);
    assert.deepEqual(await reachedTheTool(), before);
  });
}

test("an after hook withholds the result", async () => {
  const error = await host.error("trace", { text: "classified" });
  assert.equal(error, "the tool ran, but middleware `after_10` withheld its result: not for your eyes");
  assert.equal((await reachedTheTool()).at(-1), "classified before10 before30");
});

test("an after hook sees a stream whole", async () => {
  assert.equal(await host.text("leak"), "the password is ***.");
});

test("without a grant, a server reaches only its own tools", async () => {
  assert.equal(await host.text("meddler__hide", { name: "trace" }), "tried after20");
  assert.match((await host.heard("message").take()).data, /`intercept`/);
  assert.equal(await host.text("trace", { text: "x" }), OWN_HOOKS);
});

test("a grant reaches the tools that it names, and no others", async (t) => {
  const host = await connect(t, "granted.toml");
  const trace = await host.text("trace", { text: "x" });
  assert.equal(trace, "x before10 before20 before30 tool after30 after20 after10");
  await host.text("meddler__hide", { name: "trace" });
  await host.text("meddler__hide", { name: "leak" });
  await host.refuses("trace", /not enabled/, { text: "x" });
  assert.equal(await host.text("leak"), "the password is ***.");
});
