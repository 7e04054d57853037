// Tools that change what their session may see and call.

import assert from "node:assert/strict";
import { resolve } from "node:path";
import { connect, onEveryFront, ROOT, test } from "./harness.mjs";

const COLOURS = ["red", "green", "blue"];
const NOT_ENABLED = /is not enabled in this session/;

/** A stateless client's list may not depend on its earlier calls, so it has every tool in it. */
async function assertOnly(front, host, shown) {
  assert.deepEqual(await host.tools(), [...(front.stateless ? COLOURS : shown), "change"]);
  for (const colour of COLOURS) {
    if (shown.includes(colour)) assert.equal(await host.text(colour), colour);
    else if (front.stateless) assert.match(await host.error(colour), /is not enabled/);
    else await host.refuses(colour, NOT_ENABLED);
  }
}

onEveryFront((front) => {
  for (const steps of [
    [
      { how: "enable", names: ["blue"], shown: COLOURS },
      { how: "disable", names: ["red", "blue"], shown: ["green"] },
    ],
    [
      { how: "allow", names: ["blue", "change"], shown: ["blue"] },
      { how: "enable", names: ["red"], shown: ["red", "blue"] },
    ],
    [
      { how: "block", names: ["red"], shown: ["green"] },
      { how: "block", names: ["green"], shown: ["red"] },
    ],
  ]) {
    test(`${steps[0].how}, then ${steps[1].how}, is enforced on calls`, async (t) => {
      const host = await front.connect(t, "colours.py");
      await assertOnly(front, host, ["red", "green"]);
      for (const { shown, ...change } of steps) {
        host.heard("tools/list_changed").clear();
        await host.text("change", change);
        if (!front.stateless) await host.heard("tools/list_changed").take();
        await assertOnly(front, host, shown);
      }
    });
  }
});

test("the steps of the workflow example enable each other", async (t) => {
  const host = await connect(t, resolve(ROOT, "sdk-examples/python/workflow.py"));
  assert.deepEqual(await host.tools(), ["start_order"]);
  const order = { order_id: (await host.call("start_order")).structuredContent.id };
  assert.deepEqual(await host.tools(), ["add_item"]);
  await host.refuses("checkout", NOT_ENABLED, order);
  await host.text("add_item", { ...order, item: "tea" });
  assert.deepEqual(await host.tools(), ["add_item", "checkout"]);
  assert.equal(await host.text("checkout", order), "Ordered tea.");
  assert.deepEqual(await host.tools(), ["start_order"]);
  await host.refuses("add_item", NOT_ENABLED, { ...order, item: "cake" });
});
