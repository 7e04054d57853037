// What happens while a call runs: progress, logs, other calls, cancellation and the timeout.

import assert from "node:assert/strict";
import { Feed, onEveryFront, range, test } from "./harness.mjs";

onEveryFront((front) => {
  const host = front.sharedHost("lifecycle.py");

  test("progress reaches its own call before the result", async () => {
    const calls = ["north", "south"].map((gate) => {
      const reports = new Feed();
      const call = host.text("steps", { gate }, { onprogress: (report) => reports.add(report) });
      return { gate, reports, call };
    });
    for (const { gate, reports, call } of calls) {
      for (const progress of [1, 2, 3]) {
        assert.deepEqual(await reports.take(), { progress, total: 3, message: `${gate} ${progress}` });
      }
      await host.text("release", { gate });
      assert.equal(await call, `${gate} is open`);
    }
  });

  test("logs follow the level", async (t) => {
    const host = await front.connect(t, "lifecycle.py");
    async function levels(topic) {
      await host.text("chatter", { topic });
      const seen = [];
      while (seen.at(-1) !== "error") {
        const { level, ...log } = await host.heard("message").take();
        assert.deepEqual(log, { logger: "chatter", data: { topic } });
        seen.push(level);
      }
      return seen;
    }
    assert.deepEqual(await levels("default"), ["info", "warning", "error"]);
    await host.setLogLevel("debug");
    assert.deepEqual(await levels("loud"), ["debug", "info", "warning", "error"]);
    await host.setLogLevel("error");
    assert.deepEqual(await levels("quiet"), ["error"]);
  });

  // A stateless client hears only the logs of its own calls.
  if (!front.stateless) {
    test("a log outside any call names its server", async () => {
      await host.text("announce", { text: "hear ye" });
      assert.equal((await host.logged("hear ye")).logger, "lifecycle");
    });
  }

  for (const kind of ["sync", "async"]) {
    test(`fifty ${kind} calls run at once in one process`, async () => {
      const token = await host.text("token");
      const results = await Promise.all(range(50).map((number) => host.text(`meet_${kind}`, { number })));
      assert.deepEqual(
        results,
        range(50).map((number) => `${number} in ${token}`),
      );
    });

    test(`${kind} tools see a cancellation, and their process lives on`, async () => {
      const token = await host.text("token");
      const controller = new AbortController();
      const call = host.call(`hang_${kind}`, { label: kind }, { signal: controller.signal });
      await host.logged(`${kind} began`);
      controller.abort("enough");
      await assert.rejects(call, /enough/);
      assert.equal(await host.text("cancelled", { label: kind }), `${kind} was cancelled`);
      assert.equal(await host.text("token"), token);
    });
  }

  test("a timeout names its setting and cancels the tool", async (t) => {
    const host = await front.connect(t, "impatient.toml");
    await host.tools();
    const error = await host.error("hang_async", { label: "slow" });
    assert.match(error, /`hang_async` timed out after 1s.*raise `timeout` for server `slow`/s);
    assert.equal(await host.text("cancelled", { label: "slow" }), "slow was cancelled");
  });
});
