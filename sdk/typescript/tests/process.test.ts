import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import type { Duplex, Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { type TestContext, test } from "node:test";
import { fileURLToPath } from "node:url";
import { Host, says } from "./host.js";

/** Node gives a child a two-way socket only past descriptor 2, so a shell moves it to 0. */
function start(t: TestContext, { env = { TOOLBAY_FD: "0" } as object, stdin = "<&3" } = {}) {
  const child = spawn("sh", ["-c", `exec "$0" --import tsx unruly.ts ${stdin} 3<&-`, process.execPath], {
    cwd: fileURLToPath(new URL(".", import.meta.url)),
    env: { ...process.env, ...env },
    stdio: ["ignore", "ignore", "pipe", "pipe"],
  });
  t.after(() => child.kill());
  const exit = Promise.all([once(child, "exit"), text(child.stderr as Readable)]);
  return {
    host: new Host(child.stdio[3] as Duplex),
    exited: exit.then(([[status], stderr]) => ({ status, stderr })),
  };
}

test("stray errors and readers of stdin harm no call, and handlers tidy up at the end", async (t) => {
  const { host, exited } = start(t);
  host.greet();
  const bystander = host.begin("tidy");
  await host.expect(bystander, "progress");
  assert.deepEqual(await host.run("stray"), says("survived"));
  assert.deepEqual(await host.run("stdin"), says('["",""]'));
  host.socket.end();
  const { status, stderr } = await exited;
  assert.equal(status, 0);
  assert.match(stderr, /a stray rejection.*a stray exception.*tidied up\nrun\(\) is over/s);
});

test("a handler that will not stop does not keep the process alive", async (t) => {
  const { host, exited } = start(t);
  host.greet();
  await host.expect(host.begin("stuck"), "progress");
  host.socket.end();
  assert.deepEqual(await exited, { status: 0, stderr: "run() is over\n" });
});

test("a host with no version in common gets a fault", async (t) => {
  const { host, exited } = start(t);
  host.greet([2]);
  assert.match((await host.expect(0n, "fault")).message, /speaks wire version 1, but the host offers 2/);
  assert.equal((await exited).status, 1);
});

test("a garbled frame ends the process in good order", async (t) => {
  const { host, exited } = start(t);
  host.socket.write(Buffer.from("000000021aff", "hex"));
  const { status, stderr } = await exited;
  assert.equal(status, 1);
  assert.match(stderr, /cannot talk to the host.*run\(\) is over/s);
});

test("run by hand, it says how to run it", async (t) => {
  const { status, stderr } = await start(t, { env: {} }).exited;
  assert.equal(status, 2);
  assert.match(stderr, /toolbay call unruly.ts stdin a=\.\.\.\n {4}toolbay list unruly.ts\n/);
});

test("without its socket, it says how that was lost", async (t) => {
  const { status, stderr } = await start(t, { stdin: "</dev/null" }).exited;
  assert.equal(status, 2);
  assert.match(stderr, /standard input was lost/);
});
