// The server of process.test.ts.

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { stdin } from "node:process";
import { text } from "node:stream/consumers";
import { setImmediate as nextTurn } from "node:timers/promises";
import { Server } from "toolbay";

const server = new Server();

server.tool("stray", {}, async () => {
  void Promise.reject(new Error("a stray rejection"));
  setImmediate(() => {
    throw new Error("a stray exception");
  });
  await nextTurn();
  return "survived";
});

server.tool("stdin", { input: { required: ["a"], properties: { a: {} } } }, async () => [
  await text(stdin),
  execFileSync("sh", ["-c", 'cat; printf %s "$TOOLBAY_FD"']).toString(),
]);

server.tool("tidy", { hidden: true }, async (_, ctx) => {
  ctx.progress(0);
  await once(ctx.signal, "abort");
  await nextTurn();
  console.error("tidied up");
});

server.tool("stuck", { hidden: true }, (_, ctx) => {
  ctx.progress(0);
  return new Promise(() => setInterval(() => {}, 1000));
});

await server.run();
console.error("run() is over");
