// Published servers, from an ordinary client config. Each gives the same through the host as directly.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { before } from "node:test";
import { pathToFileURL } from "node:url";
import { SERVER_INFO_META_KEY } from "@modelcontextprotocol/client";
import { Host, onEveryFront, said, test } from "./harness.mjs";
import { PACKAGES, scratch, toolbay } from "./programs.mjs";

const [FILES, MEMORY, REPOSITORY] = [scratch(), scratch(), scratch()].map((folder) => realpathSync(folder));

const npm = (name, ...args) => ({ command: "node", args: [join(PACKAGES, name, "dist/index.js"), ...args] });

const mcpServers = {
  // Without `roots`, the host offers a shared server none, and this one then leaves out a tool.
  everything: { ...npm("server-everything", "stdio"), roots: [FILES] },
  files: { ...npm("server-filesystem", FILES), sandbox: { write: [FILES] } },
  memory: {
    ...npm("server-memory"),
    env: { MEMORY_FILE_PATH: join(MEMORY, "graph.jsonl") },
    sandbox: { write: [MEMORY] },
  },
  time: { command: "mcp-server-time", args: ["--local-timezone", "UTC"] },
  git: { command: "mcp-server-git", args: ["--repository", REPOSITORY], sandbox: { write: [REPOSITORY] } },
};
const CONFIG = join(scratch(), "mcp.json");
writeFileSync(CONFIG, JSON.stringify({ mcpServers }, null, 2));

/** Puts the servers' folders as they were, so that every visit finds the same. */
function reset() {
  for (const folder of [FILES, MEMORY, REPOSITORY]) {
    for (const name of readdirSync(folder)) rmSync(join(folder, name), { recursive: true });
  }
  mkdirSync(join(FILES, "empty"));
  writeFileSync(join(FILES, "pixels.png"), Buffer.from([0, 255, 128, 10]));

  const env = { PATH: process.env.PATH };
  for (const role of ["AUTHOR", "COMMITTER"]) {
    env[`GIT_${role}_NAME`] = "Ada";
    env[`GIT_${role}_EMAIL`] = "ada@example.com";
    env[`GIT_${role}_DATE`] = "2020-01-01T00:00:00Z";
  }
  const git = (...args) => execFileSync("git", args, { cwd: REPOSITORY, env });
  git("init", "--initial-branch=main");
  writeFileSync(join(REPOSITORY, "list.txt"), "tea\n");
  git("add", "list.txt");
  git("commit", "--message=Start a list");
  writeFileSync(join(REPOSITORY, "list.txt"), "tea\ncake\n");
}

/** One server, as a client sees it. `seen` collects all that the client gets. */
class Visit {
  seen = [];

  constructor(host, prefix) {
    this.host = host;
    this.prefix = prefix;
  }

  /** Notes a value. It must match `expected`, so that two failures cannot pass as the same result. */
  note(what, value, expected) {
    assert.match(JSON.stringify(value), expected, `${what} gave ${JSON.stringify(value)}`);
    this.seen.push({ what, value });
  }

  async call(name, args, expected, options) {
    this.note(name, await this.host.call(this.prefix + name, args, options), expected);
  }

  async answer(name, args, result, expected) {
    const { params, text } = await this.host.answered(this.prefix + name, result, args);
    this.seen.push({ what: `the request of ${name}`, value: params });
    this.note(name, text, expected);
  }

  async prompt(name, args, expected) {
    this.note(
      name,
      await this.host.client.getPrompt({ name: this.prefix + name, arguments: args }),
      expected,
    );
  }
}

const VISITS = {
  async everything(visit) {
    const { host, prefix } = visit;
    await visit.call("echo", { message: 'é "日本" 🦀' }, /Echo: é .*🦀/);
    await visit.call("get-sum", { a: 0.1, b: 0.2 }, /0\.30000000000000004/);
    await visit.call("get-tiny-image", {}, /image\/png/);
    await visit.call("get-annotated-message", { messageType: "error", includeImage: true }, /"priority":1/);
    await visit.call("get-resource-links", { count: 3 }, /resource_link/);
    await visit.call("get-structured-content", { location: "Chicago" }, /structuredContent/);

    const reports = [];
    const onprogress = (report) => reports.push(report);
    await visit.call("trigger-long-running-operation", { duration: 0.6, steps: 3 }, /completed/, {
      onprogress,
    });
    // The client drops a report that it reads together with the result, as it often does the last.
    visit.note("progress", reports.slice(0, 1), /"progress":1,"total":3/);

    await visit.answer("trigger-sampling-request", { prompt: "Capital?" }, said("Paris"), /Paris/);
    await visit.call("get-roots-list", {}, /URI: file:/);
    const filled = { action: "accept", content: { name: "Ada", check: true } };
    await visit.answer("trigger-elicitation-request", {}, filled, /Name: Ada/);

    await visit.prompt("simple-prompt", {}, /simple prompt/);
    await visit.prompt("args-prompt", { city: "Oslo" }, /Oslo/);
    const ref = { type: "ref/prompt", name: `${prefix}completable-prompt` };
    const argument = { name: "department", value: "E" };
    visit.note("completion", await host.client.complete({ ref, argument }), /Engineering/);

    const uri = "demo://resource/static/document/architecture.md";
    visit.note("a resource", await host.client.readResource({ uri }), /Architecture/);
    await host.subscribe(uri);
    await visit.call("toggle-subscriber-updates", {}, /Started/);
    visit.note("an update", await host.heard("resources/updated").take(), /architecture\.md/);
    await visit.call("toggle-subscriber-updates", {}, /Stopped/);
  },

  async files(visit) {
    const path = join(FILES, "naïve notes.txt");
    await visit.call("write_file", { path, content: "Buy tea.\n" }, /Successfully wrote/);
    await visit.call("edit_file", { path, edits: [{ oldText: "tea", newText: "cake" }] }, /\+Buy cake/);
    await visit.call("read_text_file", { path }, /Buy cake/);
    await visit.call("read_media_file", { path: join(FILES, "pixels.png") }, /AP\+ACg==/);
    await visit.call("directory_tree", { path: FILES }, /naïve notes/);
    await visit.call("read_text_file", { path: join(REPOSITORY, "list.txt") }, /Access denied/);
  },

  async memory(visit) {
    const entities = ["Ada", "Engine"].map((name) => ({ name, entityType: "thing", observations: ["old"] }));
    await visit.call("read_graph", {}, /"entities":\[\]/);
    await visit.call("create_entities", { entities }, /Engine/);
    const relations = [{ from: "Ada", to: "Engine", relationType: "programs" }];
    await visit.call("create_relations", { relations }, /programs/);
    await visit.call("search_nodes", { query: "ada" }, /"name":"Ada"/);
    await visit.call(
      "add_observations",
      { observations: [{ entityName: "Bob", contents: [] }] },
      /not found/,
    );
  },

  async time(visit) {
    const args = { source_timezone: "UTC", time: "12:00", target_timezone: "Asia/Kathmandu" };
    const result = await visit.host.call(`${visit.prefix}convert_time`, args);
    // The result names the day, which may change between visits.
    const undated = JSON.stringify(result).replace(/\d{4}-\d\d-\d\d|[A-Z][a-z]+day/g, "today");
    visit.note("convert_time", JSON.parse(undated), /17:45:00\+05:45/);
    await visit.call("get_current_time", { timezone: "Mars/Olympus" }, /"isError":true/);
  },

  async git(visit) {
    const git = (name, args, expected) => visit.call(name, { repo_path: REPOSITORY, ...args }, expected);
    await git("git_log", {}, /Start a list/);
    await git("git_add", { files: ["list.txt"] }, /staged/);
    await git("git_diff_staged", {}, /\+cake/);
    await git("git_create_branch", { branch_name: "baking" }, /Created branch/);
    await git("git_status", {}, /modified: +list\.txt/);
    await git("git_checkout", { branch_name: "nowhere" }, /"isError":true/);
  },
};

const LISTS = {
  tools: ["tools", "listTools"],
  prompts: ["prompts", "listPrompts"],
  resources: ["resources", "listResources"],
  resourceTemplates: ["resources", "listResourceTemplates"],
};

async function list({ client }, kind) {
  const [capability, method] = LISTS[kind];
  return client.getServerCapabilities()[capability] ? (await client[method]())[kind] : [];
}

const roots = [{ uri: pathToFileURL(FILES).href }];
const OPTIONS = { capable: true, answers: { "roots/list": () => ({ roots }) } };

/** For each server, its lists and what a visit sees, with no host in between. */
const direct = {};

before(
  async () => {
    reset();
    for (const [name, program] of Object.entries(mcpServers)) {
      const visit = new Visit(new Host("handshake"), "");
      try {
        await visit.host.spawn(program, OPTIONS);
        await VISITS[name](visit);
        direct[name] = { seen: visit.seen };
        for (const kind of Object.keys(LISTS)) direct[name][kind] = await list(visit.host, kind);
      } finally {
        await visit.host.client.close();
      }
    }
  },
  { timeout: 120_000 },
);

/** Removes what the stateless era adds to results. */
function unwrapped({ what, value }) {
  if (value.constructor !== Object) return { what, value };
  const { ttlMs, cacheScope, _meta: { [SERVER_INFO_META_KEY]: _, ...meta } = {}, ...rest } = value;
  return { what, value: Object.keys(meta).length > 0 ? { ...rest, _meta: meta } : rest };
}

// All but the first host start from the catalogs that it cached.
const state = scratch();

onEveryFront((front) => {
  before(reset);
  const host = front.sharedHost(CONFIG, { ...OPTIONS, state });

  for (const name of Object.keys(mcpServers)) {
    test(`${name} gives the same results`, async () => {
      const visit = new Visit(host, `${name}__`);
      await VISITS[name](visit);
      assert.deepEqual(front.stateless ? visit.seen.map(unwrapped) : visit.seen, direct[name].seen);
    });
  }

  for (const kind of Object.keys(LISTS)) {
    test(`the list of ${kind} is the servers' own`, async () => {
      const prefixed = kind === "tools" || kind === "prompts";
      const expected = Object.entries(direct).flatMap(([server, lists]) =>
        lists[kind].map((entry) => (prefixed ? { ...entry, name: `${server}__${entry.name}` } : entry)),
      );
      // The stateless era has no such member.
      if (front.stateless && kind === "tools") for (const tool of expected) delete tool.execution;
      assert.ok(expected.length > 0);
      assert.deepEqual(await list(host, kind), expected);
    });
  }
});

test("a command after `--` is served as it is", async (t) => {
  reset();
  const { command, args } = mcpServers.files;
  const visit = new Visit(new Host("handshake"), "");
  t.after(() => visit.host.close());
  await visit.host.spawn(toolbay(["--allow-write", FILES, "--", command, ...args]), OPTIONS);
  await VISITS.files(visit);
  assert.deepEqual(visit.seen, direct.files.seen);
  assert.deepEqual(await list(visit.host, "tools"), direct.files.tools);
});
