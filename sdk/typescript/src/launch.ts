// Takes over the socket that the host passed, or explains why there is none.

import { fstatSync } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { Socket } from "node:net";
import { relative } from "node:path";
import { Readable } from "node:stream";

// At import, before the program has had a chance to read standard input or to start a subprocess.
const descriptor = process.env.TOOLBAY_FD;
delete process.env.TOOLBAY_FD;
const fd = descriptor && isSocket(Number(descriptor)) ? Number(descriptor) : undefined;
if (fd === 0) hideStdin();

export function openSocket(): Socket | undefined {
  return fd === undefined ? undefined : new Socket({ fd, readable: true, writable: true });
}

/** What to do when there is no socket, given how each tool is called. */
export function advice(usages: string[]): string {
  if (descriptor !== undefined) {
    return [
      `TOOLBAY_FD is ${descriptor}, but that descriptor is not a socket: standard input was lost`,
      "between the host and this program. A shell does that to a background job (`tool &`), as do",
      "pipes, redirections and `tsx watch`. Start the program in the foreground, or with `exec`.",
    ].join("\n");
  }
  const file = process.argv[1] ? shellQuote(relative(".", process.argv[1])) : "FILE";
  const commands = [...usages.map((usage) => `call ${file} ${usage}`), `list ${file}`, `serve ${file}`];
  const lines = commands.map((command) => `    toolbay ${command}`);
  return ["This is a toolbay server. Run it under the host:", "", ...lines].join("\n");
}

function isSocket(fd: number): boolean {
  try {
    return fstatSync(fd).isSocket();
  } catch {
    return false;
  }
}

/** Node cannot move a descriptor, so the socket stays on 0, and `process.stdin` must never reach it. */
function hideStdin(): void {
  const empty = new Readable({
    read() {
      this.push(null);
    },
  });
  Object.defineProperty(process, "stdin", { value: empty, configurable: true, enumerable: true });
  // For `import { stdin } from "node:process"`, which may have been bound already.
  syncBuiltinESMExports();
}

function shellQuote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}
