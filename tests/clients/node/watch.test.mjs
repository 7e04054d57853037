// `--watch`, on a copy of servers/watched.

import assert from "node:assert/strict";
import { cpSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after } from "node:test";
import { connect, SERVERS, test } from "./harness.mjs";

const scratch = mkdtempSync(join(tmpdir(), "toolbay-watch-"));
after(() => rmSync(scratch, { recursive: true }));

async function watch(t) {
  const folder = mkdtempSync(join(scratch, "copy-"));
  cpSync(join(SERVERS, "watched"), folder, { recursive: true });
  const host = await connect(t, join(folder, "toolbay.toml"), { flags: ["--watch"], capable: true });
  assert.equal(await host.text("version"), "first old");

  // Saves as editors do, by a rename, so that the host never reads half a file.
  function edit(name, from, to) {
    const [file, draft] = [join(folder, name), join(folder, ".draft")];
    writeFileSync(draft, readFileSync(file, "utf8").replace(from, to));
    renameSync(draft, file);
  }
  return { host, edit };
}

test("a running call ends on the old code while new calls get the new", async (t) => {
  const { host, edit } = await watch(t);
  const running = host.text("version_later");
  const question = await host.requests.take();
  edit("tool.py", "first", "second");
  await host.printed("[main] reloaded");
  assert.equal(await host.text("version"), "second old");
  question.answer({ action: "accept", content: {} });
  assert.equal(await running, "first old");
});

test("a reload announces a changed catalog", async (t) => {
  const { host, edit } = await watch(t);
  host.heard("tools/list_changed").clear();
  edit("tool.py", "def token", "def secret");
  await host.heard("tools/list_changed").take();
  assert.deepEqual(await host.tools(), ["version", "secret", "version_later"]);
});

test("a broken edit keeps the last good version and says why", async (t) => {
  const { host, edit } = await watch(t);
  const token = await host.text("token");
  edit("tool.py", "def version()", "def version(");
  await host.printed("keeping the last good version");
  await host.printed("SyntaxError");
  assert.equal(await host.text("token"), token);

  edit("tool.py", "def version( ", "def version() ");
  await host.printed("[main] reloaded");
  assert.notEqual(await host.text("token"), token);
});

test("an edit to an imported module reloads", async (t) => {
  const { host, edit } = await watch(t);
  edit("words.py", "old", "newer");
  await host.printed("[main] reloaded");
  assert.equal(await host.text("version"), "first newer");
});

test("a config edit adds and removes a server, and leaves the other alone", async (t) => {
  const { host, edit } = await watch(t);
  async function waitForTools(count) {
    while ((await host.tools()).length !== count) await host.heard("tools/list_changed").take();
  }
  const token = await host.text("token");
  const extra = '[servers.extra]\nrun = "tool.py"\n';
  edit("toolbay.toml", "[servers.main]", `${extra}[servers.main]`);
  await waitForTools(6);
  assert.notEqual(await host.text("extra__token"), token);

  edit("toolbay.toml", extra, "");
  await waitForTools(3);
  await host.refuses("extra__token", /there is no tool `extra__token`/);
  assert.equal(await host.text("token"), token);
});

test("a broken config keeps the last good one and says where", async (t) => {
  const { host, edit } = await watch(t);
  edit("toolbay.toml", "prefix", "prefx");
  assert.match(await host.printed("keeping the last good config"), /toolbay.toml:3/);
  await host.printed("did you mean `prefix`?");
  assert.equal(await host.text("version"), "first old");
});
