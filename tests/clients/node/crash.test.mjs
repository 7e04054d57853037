// A process that dies in the middle of calls.

import assert from "node:assert/strict";
import { connect, Feed, test } from "./harness.mjs";

for (const [how, status] of [
  ["exit", /status 7/],
  ["signal", /SIGKILL/],
]) {
  test(`a crash by ${how} fails its own calls with the cause, and the next call works`, async (t) => {
    const host = await connect(t, "crashing.toml");
    const token = await host.text("token");
    const calls = ["hang_sync", "hang_async"].map((tool) => host.error(tool, { label: tool }));
    await host.logged("hang_sync began");
    await host.logged("hang_async began");
    const reports = new Feed();
    const onprogress = ({ progress }) => reports.add(progress);
    const elsewhere = host.text("bystander__steps", { gate: "far" }, { onprogress });
    await reports.take((progress) => progress === 3);

    for (const error of await Promise.all([host.error("crash", { how }), ...calls])) {
      assert.match(error, status);
      assert.match(error, /my last words/);
      assert.match(error, /outcome is unknown/);
    }

    assert.notEqual(await host.text("token"), token);
    await host.text("bystander__release", { gate: "far" });
    assert.equal(await elsewhere, "far is open");
  });
}
