// Sampling, roots and elicitation.

import assert from "node:assert/strict";
import { once } from "node:events";
import { ProtocolError } from "@modelcontextprotocol/client";
import { onEveryFront, said, test } from "./harness.mjs";

onEveryFront((front) => {
  const host = front.sharedHost("asking.py", { capable: true });

  test("sampling", async () => {
    const { params, text } = await host.answered("sample", said("Paris"), { prompt: "Capital?" });
    assert.deepEqual(params, {
      messages: [{ role: "user", content: { type: "text", text: "Capital?" } }],
      systemPrompt: "Be brief.",
      maxTokens: 9,
    });
    assert.equal(text, "parrot said Paris");
  });

  test("roots", async () => {
    const { text } = await host.answered("roots", {
      roots: [{ uri: "file:///projects/my%20app", name: "app" }],
    });
    assert.equal(text, "app at /projects/my app");
  });

  for (const [result, value] of [
    [{ action: "accept", content: { name: "Ada", seats: 2 } }, "Booking(name='Ada', seats=2)"],
    [{ action: "decline" }, "None"],
    [{ action: "cancel" }, "None"],
  ]) {
    test(`elicitation that ends in ${result.action}`, async () => {
      const { params, text } = await host.answered("elicit", result);
      assert.equal(params.message, "Book a table?");
      assert.deepEqual(params.requestedSchema.required, ["name", "seats"]);
      assert.equal(text, `${result.action}: ${value}`);
    });
  }

  test("elicitation by URL", async () => {
    const { params, text } = await host.answered("visit", { action: "accept" });
    assert.deepEqual([params.mode, params.url, text], ["url", "https://example.com/sign-in", "accept"]);
    if (!front.stateless) assert.ok(params.elicitationId);
  });

  // A stateless client has no way to answer with an error.
  if (!front.stateless) {
    test("the client's error reaches the tool", async () => {
      const call = host.text("cope");
      (await host.requests.take()).refuse(new ProtocolError(-1, "the user said no"));
      assert.equal(await call, "-1: the user said no");
    });
  }

  test("answers find their requests in any order", async () => {
    const calls = Promise.all([host.text("both"), host.text("sample", { prompt: "third" })]);
    const requests = [await host.requests.take(), await host.requests.take(), await host.requests.take()];
    for (const { params, answer } of requests.reverse()) {
      answer(said(params.messages[0].content.text.toUpperCase()));
    }
    assert.deepEqual(await calls, ["FIRST SECOND", "parrot said THIRD"]);
  });

  // Nothing is in flight while a stateless client has a question open.
  if (!front.stateless) {
    test("cancelling a call withdraws its request", async () => {
      const controller = new AbortController();
      const call = host.call("elicit", {}, { signal: controller.signal });
      const withdrawn = once((await host.requests.take()).signal, "abort");
      controller.abort("enough");
      await assert.rejects(call, /enough/);
      await withdrawn;
    });
  }

  test("a client without a capability is told which, unless the tool can do without", async (t) => {
    const host = await front.connect(t, "asking.py");
    for (const [tool, capability, args] of [
      ["sample", "sampling", { prompt: "?" }],
      ["roots", "roots"],
      ["elicit", "elicitation"],
    ]) {
      const message = new RegExp(`the caller does not support ${capability}`);
      if (front.stateless) await assert.rejects(host.call(tool, args), { code: -32021, message });
      else assert.match(await host.error(tool, args), message);
    }
    assert.equal(await host.text("cope"), "-32021: the caller does not support sampling");
  });
});
