// Starts `toolbay serve` under the official TypeScript client, and records what the host says unasked.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { resolve } from "node:path";
import { createInterface } from "node:readline";
import { after, before, test as unboundedTest } from "node:test";
import { fileURLToPath } from "node:url";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

export const ROOT = fileURLToPath(new URL("../../..", import.meta.url));
export const SERVERS = resolve(ROOT, "tests/clients/servers");
const TOOLBAY = resolve(process.env.TOOLBAY ?? resolve(ROOT, "target/debug/toolbay"));
const ENVIRONMENT = { XDG_CACHE_HOME: resolve(ROOT, "target/tests/cache") };
const DEADLINE = { timeout: 30_000 };

/** A test that fails if it hangs. */
export function test(name, body) {
  unboundedTest(name, DEADLINE, body);
}

/** Things that arrive over time. Each can be taken once. */
export class Feed {
  #items = [];
  #events = new EventEmitter();

  add(item) {
    this.#items.push(item);
    this.#events.emit("grew");
  }

  clear() {
    this.#items = [];
  }

  /** Removes and returns the first wanted item, waiting for one if need be. */
  async take(wanted = () => true) {
    for (;;) {
      const position = this.#items.findIndex(wanted);
      if (position >= 0) return this.#items.splice(position, 1)[0];
      await once(this.#events, "grew");
    }
  }
}

const CAPABILITIES = {
  "sampling/createMessage": { sampling: {} },
  "roots/list": { roots: {} },
  "elicitation/create": { elicitation: { form: {}, url: {} } },
};

class Host {
  client;
  /** What the host asks of the client, as `{ params, signal, answer, refuse }`. */
  requests = new Feed();
  #notifications = new Map();
  #stderr = new Feed();
  #transcript = [];
  #faults = [];

  /**
   * Serves `source`, a path from SERVERS. Only this method chooses the era and the transport.
   * The client declares sampling, roots and elicitation if it is `capable`.
   */
  async open(source, { flags = [], capable = false } = {}) {
    const offered = capable ? CAPABILITIES : {};
    this.client = new Client(
      { name: "toolbay-tests", version: "0" },
      { capabilities: Object.assign({}, ...Object.values(offered)), versionNegotiation: { mode: "legacy" } },
    );
    for (const method of Object.keys(offered)) {
      this.client.setRequestHandler(method, ({ params }, { mcpReq: { signal } }) => {
        return new Promise((answer, refuse) => this.requests.add({ params, signal, answer, refuse }));
      });
    }
    this.client.onerror = (error) => this.#faults.push(error);
    this.client.fallbackNotificationHandler = ({ method, params }) =>
      this.heard(method.replace("notifications/", "")).add(params);

    const args = ["serve", resolve(SERVERS, source), ...flags];
    const transport = new StdioClientTransport({ command: TOOLBAY, args, env: ENVIRONMENT, stderr: "pipe" });
    createInterface(transport.stderr).on("line", (line) => {
      this.#transcript.push(line);
      this.#stderr.add(line);
    });
    await this.client.connect(transport);
  }

  async close() {
    await this.client.close();
    assert.deepEqual(this.#faults, [], "the client could not use all that the host sent");
  }

  call(name, args = {}, options = {}) {
    return this.client.callTool({ name, arguments: args }, options);
  }

  /** The text of a call that must succeed. */
  async text(name, args, options) {
    const result = await this.call(name, args, options);
    assert.ok(!result.isError, textOf(result));
    return textOf(result);
  }

  /** The text of a call that must give an error result. */
  async error(name, args) {
    const result = await this.call(name, args);
    assert.ok(result.isError, textOf(result));
    return textOf(result);
  }

  /** Checks that a call is refused as naming no tool of this session. */
  refuses(name, message, args) {
    return assert.rejects(this.call(name, args), { code: -32602, message });
  }

  async tools() {
    const { tools } = await this.client.listTools();
    return tools.map((tool) => tool.name);
  }

  /** The params of each `notifications/METHOD`. */
  heard(method) {
    if (!this.#notifications.has(method)) this.#notifications.set(method, new Feed());
    return this.#notifications.get(method);
  }

  logged(data) {
    return this.heard("message").take((log) => log.data === data);
  }

  /** Waits for a line on the host's stderr. */
  printed(part) {
    return this.#stderr.take((line) => line.includes(part));
  }

  get transcript() {
    return this.#transcript.join("\n");
  }
}

/** A host that lasts for the test `t`. */
export async function connect(t, source, options) {
  const host = new Host();
  t.after(() => {
    if (t.passed === false) t.diagnostic(`the host's stderr:\n${host.transcript}`);
    return host.close();
  }, DEADLINE);
  await host.open(source, options);
  return host;
}

/** A host for the tests of one file that do not disturb each other. */
export function sharedHost(source, options) {
  const host = new Host();
  before(() => host.open(source, options), DEADLINE);
  after(() => host.close(), DEADLINE);
  return host;
}

export function textOf(result) {
  return result.content.map((block) => block.text).join("\n");
}

export function range(length) {
  return Array.from({ length }, (_, number) => number);
}
