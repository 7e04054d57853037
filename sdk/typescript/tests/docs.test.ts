// Joins the snippets of docs/typescript.md into one server, compiles it, and has the host serve it over MCP.

import assert from "node:assert/strict";
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));
const folder = path("../snippets");

const page = readFileSync(path("../../../docs/typescript.md"), "utf8");
const snippets = Array.from(page.matchAll(/^```ts\n(.*?)^```/gms), ([, code = ""]) => code);

/** What the caller says when it is asked. */
const ANSWERS: Record<string, unknown> = {
  "roots/list": { roots: [{ uri: "file:///a" }, { uri: "file:///b" }] },
  "elicitation/create": { action: "accept", content: { reason: "done" } },
};

/** The request that a comment stands for: `TOOL ARGUMENTS`, `prompt NAME ARGUMENTS` or `resource URI`. */
function requestFor(comment: string): [string, object] {
  const [, kind, name, args = "{}"] = /^(?:(resource|prompt) )?(\S+)(?: (.*))?$/.exec(comment) ?? [];
  if (kind === "resource") return ["resources/read", { uri: name }];
  return [kind ? "prompts/get" : "tools/call", { name, arguments: JSON.parse(args) }];
}

function serve(file: string) {
  const host = spawn(process.env.TOOLBAY ?? "toolbay", ["serve", file], {
    stdio: ["pipe", "pipe", "inherit"],
  });
  const exited = once(host, "exit");
  const lines = createInterface(host.stdout)[Symbol.asyncIterator]();
  const send = (message: object) => host.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  let lastId = 0;

  async function request(method: string, params: object) {
    send({ id: ++lastId, method, params });
    for (;;) {
      const message = JSON.parse((await lines.next()).value);
      if (!message.method) return message.result ?? assert.fail(JSON.stringify(message));
      if ("id" in message) send({ id: message.id, result: ANSWERS[message.method] });
    }
  }

  async function stop() {
    host.stdin.end();
    await exited;
  }
  return { send, request, stop };
}

test("the snippets compile, and do what their comments say", async (t) => {
  const [first = "", ...rest] = snippets;
  const program = first.replace("await server.run();", (run) => [...rest, run].join("\n"));
  mkdirSync(folder, { recursive: true });
  t.after(() => rmSync(folder, { recursive: true }));
  writeFileSync(`${folder}/docs.ts`, `import { Reject, ToolError } from "toolbay";\n${program}`);
  writeFileSync(`${folder}/tsconfig.json`, JSON.stringify({ extends: "../tsconfig.json", include: ["."] }));
  const compiler = spawnSync(path("../node_modules/.bin/tsc"), ["-p", folder], { encoding: "utf8" });
  assert.equal(compiler.status, 0, compiler.stdout);

  const { send, request, stop } = serve(`${folder}/docs.ts`);
  t.after(stop);
  await request("initialize", {
    protocolVersion: "2025-11-25",
    capabilities: { roots: {}, elicitation: {} },
    clientInfo: { name: "docs", version: "0" },
  });
  send({ method: "notifications/initialized" });

  for (const snippet of snippets) {
    const claims = [...snippet.matchAll(/^\/\/ (.*) -> (.*)$/gm)];
    assert.ok(claims.length > 0, `this snippet shows no result:\n${snippet}`);
    for (const [, comment = "", wanted] of claims) {
      const { content, contents, messages } = await request(...requestFor(comment));
      assert.equal(((content ?? contents)?.[0] ?? messages[0].content).text, wanted);
    }
  }
});
