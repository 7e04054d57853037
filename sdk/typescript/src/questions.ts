import { isDeepStrictEqual } from "node:util";
import type { Call } from "./call.js";
import { Code, InputError } from "./errors.js";
import type { Answer } from "./gen/wire_pb.js";
import { decode, encode, type JsonObject } from "./json.js";

/** Room for the tags and lengths around one request. */
const OVERHEAD = 24;

interface Question {
  request: { key: string; method: string; params: Uint8Array };
  size: number;
  resolve(answer: Answer): void;
  reject(reason: Error): void;
}

/** One call's input requests. Those made in one turn of the event loop go out together. */
export class Questions {
  readonly #call: Call;
  readonly #keys = new Set<string>();
  readonly #unsent = new Set<Question>();
  readonly #open = new Map<string, Question>();

  constructor(call: Call) {
    this.#call = call;
  }

  async ask(method: string, params: JsonObject, chosenKey: string | undefined): Promise<JsonObject> {
    this.#call.throwIfOver();
    const key = chosenKey || `${method.split("/")[0]}-${this.#keys.size + 1}`;
    if (typeof key !== "string") throw new TypeError("a key is a string");
    if (this.#keys.has(key)) throw new Error(`the key "${key}" is used twice in one call`);
    this.#keys.add(key);

    const request = { key, method, params: encode(params) };
    const { outcome } = this.#recall(request) ?? (await this.#enqueue(request));
    if (outcome.case === "result") return decode(outcome.value);
    if (outcome.case !== "fault") throw new InputError(Code.internal, "the host's answer is empty");
    const { code, message, data } = outcome.value;
    throw new InputError(code, message, data.length > 0 ? decode(data) : undefined);
  }

  receive(answers: Answer[]): void {
    for (const answer of answers) {
      this.#open.get(answer.key)?.resolve(answer);
      this.#open.delete(answer.key);
    }
    this.#send();
  }

  abandon(reason: Error): void {
    for (const question of [...this.#open.values(), ...this.#unsent]) question.reject(reason);
    this.#open.clear();
    this.#unsent.clear();
  }

  #recall({ key, params }: Question["request"]): Answer | undefined {
    return this.#call.request.caller?.answers.find(
      (known) =>
        known.key === key &&
        (known.params.length === 0 || isDeepStrictEqual(decode(known.params), decode(params))),
    );
  }

  #enqueue(request: Question["request"]): Promise<Answer> {
    const size = Buffer.byteLength(request.key + request.method) + request.params.length + OVERHEAD;
    const { room } = this.#call.channel;
    if (size > room) {
      throw new InputError(Code.invalidParams, `the request is over the host's limit of ${room} bytes`);
    }
    if (this.#unsent.size === 0) setImmediate(() => this.#send());
    return new Promise((resolve, reject) => this.#unsent.add({ request, size, resolve, reject }));
  }

  /** Sends all that the host's limits allow. The rest follows as answers come. */
  #send(): void {
    for (let requests = this.#nextBatch(); requests.length > 0; requests = this.#nextBatch()) {
      this.#call.send({ case: "ask", value: { requests } });
    }
  }

  #nextBatch(): Question["request"][] {
    const { limits, room } = this.#call.channel;
    const requests = [];
    let size = 0;
    for (const question of this.#unsent) {
      size += question.size;
      if (size > room || this.#open.size >= limits.maxOpenInputs) break;
      this.#unsent.delete(question);
      this.#open.set(question.request.key, question);
      requests.push(question.request);
    }
    return requests;
  }
}
