// Signing in, and following a host through crashes, reloads, restarts and load.

import assert from "node:assert/strict";
import { choose, field, goTo, press, sees } from "./harness.mjs";
import { test } from "./suite.mjs";

const server = (page, name) => page.getByRole("group", { name, exact: true });

/** Runs `toolbay serve` as an editor does, and gives a function that asks it something. */
async function onStdio(project) {
  const { child, printed, stop } = project.start("serve");
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  let lastId = 0;
  const call = (name, args) => {
    const id = ++lastId;
    const params = { name, arguments: args, _meta };
    child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id, method: "tools/call", params })}\n`);
    return id;
  };
  const reply = (id) => printed("stdout", new RegExp(`"id":${id}\\b`));
  await reply(call("greet", { name: "editor" }));
  return { pid: child.pid, call, reply, stop };
}

test("servers show their sandbox, a crash and a reload, which keeps what was typed", async ({
  project,
  open,
}) => {
  const files = project();
  const page = await open((await files.console()).url);
  const main = server(page, "main");
  await sees(main, "Running");
  await sees(main, /\/out$/);
  await sees(main, "512 MiB");
  await sees(server(page, "echo"), "It runs without a sandbox");

  await choose(page, "crash");
  await press(page, "Call");
  await sees(page.getByRole("region", { name: "Output" }), /exited with status 3.*last words/s);
  await goTo(page, "Servers");
  await sees(main.locator("summary"), "Restarts 1");
  await sees(main, "Last failure");
  await sees(field(page, "Log of main"), "last words");

  await choose(page, "greet");
  await field(page, "name").fill("Ad");
  files.edit("tools.py", "def greet(name: str)", "def greet(name: str, loudly: bool = False)");
  await field(page, "loudly").waitFor();
  await page.keyboard.type("a\n");
  await sees(page, "Hello, Ada!");
  await goTo(page, "Servers");
  await sees(main, /^Reloads1$/);
});

test("the console attaches to a host on stdio, and to the one that takes its place", async ({
  project,
  open,
}) => {
  const files = project();
  const first = await onStdio(files);
  const page = await open((await files.console()).url);
  await sees(page, `process ${first.pid} · serving stdio`);
  await goTo(page, "Trace");
  await page.getByRole("option", { name: "greet" }).waitFor();

  await choose(page, "guarded");
  await press(page, "Call");
  await sees(page, "Waiting");
  await first.stop();
  await sees(page, "The host is not answering");
  const second = await onStdio(files);
  await sees(page.getByRole("banner"), "Live");
  await press(page, "Approve");
  await sees(page, "ran with {}");
  await goTo(page, "Servers");
  await sees(page, `process ${second.pid}`);
  await goTo(page, "Trace");
  await page.getByRole("option", { name: "greet" }).nth(1).waitFor();
});

test("signing in takes an operator's token, which stays out of the address", async ({ project, open }) => {
  const host = await project().serve();
  const page = await open(host.url);
  for (const [token, complaint] of [
    ["not-the-token-at-all", "The host does not know this token"],
    [host.caller.token, "This token is not an operator's"],
    ["pässword", "The host does not know this token"],
  ]) {
    await field(page, "Token").fill(token);
    await press(page, "Sign in");
    await sees(page.getByRole("alert"), complaint);
  }
  await field(page, "Token").fill(` ${host.operator.token} `);
  await press(page, "Sign in");
  await server(page, "main").waitFor();
  await press(page, "Sign out");
  await sees(page, "Sign in to toolbay");

  await page.goto(`${host.url}#token=${host.operator.token}`);
  await server(page, "main").waitFor();
  assert.equal(page.url(), host.url);
  await page.reload();
  await server(page, "main").waitFor();
});

test("the trace shows stages, and can be filtered and paused", async ({ visit }) => {
  const { page, host } = await visit();
  await goTo(page, "Trace");
  await host.call("greet", { name: "Ada" });
  await host.call("fail");
  await page.getByRole("option", { name: "greet" }).click();
  assert.deepEqual(await field(page, "Stages").locator("dt").allTextContents(), [
    "check",
    "ledger",
    "queue",
    "run",
  ]);
  await page.getByRole("img", { name: /^Latency of 2 calls, p50 / }).waitFor();

  await page.getByRole("radio", { name: "Errors" }).check();
  assert.match(await page.getByRole("option").textContent(), /fail.*Tool error/);
  await page.getByRole("radio", { name: "All" }).check();
  await page.getByRole("searchbox").fill("gre");
  await sees(page, "1 of 2 calls");
  await page.getByRole("searchbox").fill("");

  await press(page, "Pause");
  await host.call("numbers");
  await page.waitForResponse(/status/);
  await page.waitForResponse(/status/);
  await sees(page, "Paused · 2 calls");
  await press(page, "Resume");
  await page.getByRole("option", { name: "numbers" }).waitFor();
});

test("a flood of calls leaves the page small", async ({ project, open }) => {
  const files = project();
  const editor = await onStdio(files);
  const page = await open((await files.console()).url);
  await goTo(page, "Trace");
  await page.getByRole("option", { name: "greet" }).waitFor();
  // A reader that falls behind misses calls, so there is no telling how many it takes.
  const full = page.getByText("the latest 10,000 calls");
  while (!(await full.isVisible())) {
    await editor.reply(Array.from({ length: 500 }, () => editor.call("greet", { name: "Ada" })).at(-1));
  }
  assert.ok((await page.getByRole("option").count()) < 50);
});
