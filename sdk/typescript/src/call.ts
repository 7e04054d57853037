import type { Channel } from "./channel.js";
import { type Body, encodeFrame } from "./frames.js";
import type { Request } from "./gen/wire_pb.js";
import { Questions } from "./questions.js";

/** One open call: what the host has said about it, and the only way to send on it. */
export class Call {
  readonly channel: Channel;
  readonly number: bigint;
  readonly request: Request;
  cancelled = false;
  ended = false;
  /** Whether the header of a result stream has gone out. */
  streaming = false;
  /** How many chunk bytes may be sent now. */
  credit: number;

  readonly #onEnd: (call: Call) => void;
  // Made on demand: most calls need none of these, and an AbortController alone halves the throughput.
  #controller: AbortController | undefined;
  #questions: Questions | undefined;
  #wake: (() => void) | undefined;
  #reason: Error | undefined;

  constructor(channel: Channel, number: bigint, request: Request, onEnd: (call: Call) => void) {
    this.channel = channel;
    this.number = number;
    this.request = request;
    this.credit = channel.limits.streamWindowBytes;
    this.#onEnd = onEnd;
  }

  get signal(): AbortSignal {
    if (!this.#controller) {
      this.#controller = new AbortController();
      if (this.cancelled) this.#controller.abort(this.#reason);
    }
    return this.#controller.signal;
  }

  get questions(): Questions {
    this.#questions ??= new Questions(this);
    return this.#questions;
  }

  /** Does nothing once the call is over. */
  send(body: Body): void {
    if (!this.ended) this.channel.send(this.number, body);
  }

  /** Sends the last frame, unless there has been one. */
  end(last: Body | Buffer): void {
    if (this.ended) return;
    this.channel.queue(Buffer.isBuffer(last) ? last : encodeFrame(this.number, last));
    this.ended = true;
    this.#questions?.abandon(this.#why());
    this.#onEnd(this);
  }

  cancel(reason: string): void {
    if (this.cancelled) return;
    this.cancelled = true;
    this.#reason = new DOMException(reason || "the call was cancelled", "AbortError");
    this.#questions?.abandon(this.#reason);
    this.#wake?.();
    this.#controller?.abort(this.#reason);
  }

  throwIfOver(): void {
    if (this.cancelled || this.ended) throw this.#why();
  }

  grant(bytes: number): void {
    this.credit += bytes;
    this.#wake?.();
  }

  /** Resolves at the next grant of credit, or at a cancel. */
  granted(): Promise<void> {
    return new Promise((resolve) => {
      this.#wake = resolve;
    });
  }

  #why(): Error {
    return this.#reason ?? new DOMException("the call is over", "AbortError");
  }
}
