// The kinds of server that the host can reach, each offering what servers/peers/native.py does.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { Feed, VERSIONS } from "./harness.mjs";
import { listening, SERVERS, scratch } from "./programs.mjs";

const NATIVE = join(SERVERS, "peers/native.py");
const OFFICIAL = join(SERVERS, "peers/official.mjs");
const KEY = "open-sesame";

export class Peer {
  #remote;

  /** With no arguments, the native one. */
  constructor(era, transport) {
    this.era = era;
    this.transport = transport;
    this.protocol = VERSIONS[era] ?? "native";
  }

  toString() {
    return this.era ? `a ${this.era} server on ${this.transport}` : "a native server";
  }

  /** Starts a remote peer, on the port that it had before if any. */
  async start() {
    const port = this.#remote ? new URL(this.#remote.url).port : "0";
    this.#remote = await listening({ command: process.execPath, args: [OFFICIAL, this.era, port, KEY] });
  }

  async stop() {
    await this.#remote?.stop("SIGKILL");
  }

  /** A source for the harness: a config with this server alone, and these further settings for it. */
  source(settings = {}) {
    return async () => {
      const lines = Object.entries({ prefix: "", ...settings }).map(([key, value]) => setting(key, value));
      if (this.transport === "http") {
        if (!this.#remote) await this.start();
        lines.push(setting("url", this.#remote.url), setting("headers.X-Key", KEY));
      } else {
        lines.push(
          this.era ? setting("mcp", [process.execPath, OFFICIAL, this.era]) : setting("run", NATIVE),
        );
      }
      const config = join(scratch(), "toolbay.toml");
      writeFileSync(config, ["[servers.peer]", ...lines].join("\n"));
      return [config];
    };
  }
}

const setting = (key, value) => `${key} = ${JSON.stringify(value)}`;

export function everyPeer() {
  const official = Object.keys(VERSIONS).flatMap((era) => [new Peer(era, "stdio"), new Peer(era, "http")]);
  return [new Peer(), ...official];
}

/** Calls `steps`, and returns once the call is waiting at its gate. `reports` goes on collecting. */
export async function held(host, gate, options) {
  const [reports, feed] = [[], new Feed()];
  const onprogress = (report) => feed.add(reports.push(report));
  const call = host.text("steps", { gate }, { ...options, onprogress });
  await Promise.race([feed.take((count) => count === 3), call]);
  return { call, reports };
}
