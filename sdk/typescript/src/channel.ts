import type { Writable } from "node:stream";
import { type Body, encodeFrame } from "./frames.js";
import type { Limits } from "./gen/wire_pb.js";

/** Room for all that a frame holds besides its payload. */
const OVERHEAD = 64;
/** A batch of this size is written without waiting for more. */
const BATCH_BYTES = 64 * 1024;
/** How much of what `notify` sends may wait for the socket. */
const BACKLOG_BYTES = 16 * 1024 * 1024;

/** The sending half of the socket. The frames of one tick share a system call. */
export class Channel {
  limits: Omit<Limits, "$typeName" | "$unknown"> = {
    maxFrameBytes: 16 * 1024 * 1024,
    streamWindowBytes: 1024 * 1024,
    inlineBytes: 256 * 1024,
    maxOpenInputs: 64,
  };

  readonly #socket: Writable;
  #batch: Buffer[] = [];
  #batchBytes = 0;
  #isScheduled = false;
  #deferred: (() => Body) | undefined;
  /** No more bytes of notices than this are unwritten. */
  #backlog = 0;
  #dropped = 0;

  constructor(socket: Writable) {
    this.#socket = socket;
  }

  /** The most bytes that a frame can carry. */
  get room(): number {
    return this.limits.maxFrameBytes - OVERHEAD;
  }

  /** Cuts a message short, so that it fits a frame whatever its characters. */
  clip(text: string): string {
    return String(text).slice(0, Math.min(this.limits.inlineBytes, this.room) / 4);
  }

  /** Returns the frame's size. Throws, having sent nothing, if that is more than the host accepts. */
  send(call: bigint, body: Body): number {
    const frame = encodeFrame(call, body);
    if (frame.length > this.limits.maxFrameBytes) {
      throw new RangeError(`${frame.length} bytes are over the host's limit of ${this.limits.maxFrameBytes}`);
    }
    this.queue(frame);
    return frame.length;
  }

  /** Sends what no call or credit bounds, and at once, because its handler may go on without yielding. */
  notify(call: bigint, body: Body): void {
    if (this.#isBackedUp()) throw new RangeError("too much is waiting to be sent; let the event loop run");
    this.#backlog += this.send(call, body);
    this.flush();
  }

  /** Like `notify`, for progress and logs, which may be dropped. */
  report(call: bigint, body: Body): void {
    if (!this.#isBackedUp()) {
      this.notify(call, body);
    } else if (this.#dropped++ === 0) {
      this.#socket.once("drain", () => {
        console.error(`toolbay: dropped ${this.#dropped} logs and progress reports that outran the socket`);
        this.#dropped = 0;
      });
    }
  }

  /** Sends a frame that is made as late as possible, yet before any other. It replaces an earlier such frame. */
  defer(make: () => Body): void {
    this.#deferred = make;
    this.#schedule();
  }

  queue(frame: Buffer): void {
    this.#queueDeferred();
    this.#batch.push(frame);
    this.#batchBytes += frame.length;
    if (this.#batchBytes >= BATCH_BYTES) this.flush();
    else this.#schedule();
  }

  flush(): void {
    this.#queueDeferred();
    const batch = this.#batch;
    if (batch.length === 0) return;
    this.#batch = [];
    this.#batchBytes = 0;
    if (this.#socket.writable) this.#socket.write(batch.length === 1 ? batch[0] : Buffer.concat(batch));
  }

  #isBackedUp(): boolean {
    this.#backlog = Math.min(this.#backlog, this.#socket.writableLength);
    return this.#backlog >= BACKLOG_BYTES;
  }

  #queueDeferred(): void {
    const make = this.#deferred;
    if (!make) return;
    this.#deferred = undefined;
    this.send(0n, make());
  }

  #schedule(): void {
    if (this.#isScheduled) return;
    this.#isScheduled = true;
    process.nextTick(() => {
      this.#isScheduled = false;
      this.flush();
    });
  }
}
