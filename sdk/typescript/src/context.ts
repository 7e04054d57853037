import type { Call } from "./call.js";
import type { Messages } from "./content.js";
import { VisibilityChange } from "./gen/wire_pb.js";
import type { AskOptions, Elicitation, ElicitUrlOptions, Root, Sample, SampleOptions } from "./inputs.js";
import * as inputs from "./inputs.js";
import { decode, type JsonObject } from "./json.js";
import { type LogLevel, log } from "./log.js";
import type { Schema } from "./schema.js";

const NONE = new Uint8Array();

/** A handler's line to the host and the caller. */
export class Context {
  readonly #call: Call;

  constructor(call: Call) {
    this.#call = call;
  }

  /** Aborts when the caller gives up on the result, or the host goes away. */
  get signal(): AbortSignal {
    return this.#call.signal;
  }

  /** Unique to this call, and the same each time that the host runs it again. */
  get idempotencyKey(): string {
    return this.#call.request.caller?.idempotencyKey ?? "";
  }

  /** Who made the call; empty if the host does not know. */
  get principal(): string {
    return this.#call.request.caller?.principal ?? "";
  }

  /** Who approved the call; empty if it needed no approval. */
  get approver(): string {
    return this.#call.request.caller?.approver ?? "";
  }

  /** The caller's MCP capabilities, which say what it can be asked. */
  get capabilities(): JsonObject {
    return decode(this.#call.request.caller?.capabilities ?? NONE);
  }

  /** The `_meta` object of the caller's request. */
  get meta(): JsonObject {
    return decode(this.#call.request.caller?.meta ?? NONE);
  }

  /** Reports how far the work has come. `progress` should grow with each report. */
  progress(progress: number, total?: number, message = ""): void {
    const { channel, number, ended } = this.#call;
    const value = { progress, total, message: channel.clip(message) };
    if (!ended) channel.report(number, { case: "progress", value });
  }

  /** Sends the caller text or JSON data. After the call's end it goes to stderr. */
  log(level: LogLevel, data: unknown, logger = ""): void {
    const { channel, number, ended } = this.#call;
    log(ended ? undefined : channel, number, level, data, logger);
  }

  /** Goes on as a task if the caller supports that. The handler notices no difference. */
  detach(message = ""): void {
    const { channel, number, ended } = this.#call;
    if (!ended) channel.notify(number, { case: "detach", value: { message: channel.clip(message) } });
  }

  /** Shows these tools to the calling session. */
  enable(...tools: string[]): void {
    this.#changeVisibility(VisibilityChange.ENABLE, tools);
  }

  /** Hides these tools from the calling session. */
  disable(...tools: string[]): void {
    this.#changeVisibility(VisibilityChange.DISABLE, tools);
  }

  /** Forgets earlier changes, and shows these tools only. */
  allow(...tools: string[]): void {
    this.#changeVisibility(VisibilityChange.ALLOW, tools);
  }

  /** Forgets earlier changes, and hides these tools. With none, it is a reset. */
  block(...tools: string[]): void {
    this.#changeVisibility(VisibilityChange.BLOCK, tools);
  }

  /** Asks the caller's model. */
  sample(prompt: Messages, options: SampleOptions = {}): Promise<Sample> {
    return quiet(inputs.sample(this.#call.questions, prompt, options));
  }

  /** Asks which folders the caller is working in. */
  roots(options: AskOptions = {}): Promise<Root[]> {
    return quiet(inputs.roots(this.#call.questions, options));
  }

  /** Asks the user to fill in a form: an object of strings, numbers, booleans and choices. */
  elicit<T = JsonObject>(
    message: string,
    form: Schema<unknown, T>,
    options: AskOptions = {},
  ): Promise<Elicitation<T>> {
    return quiet(inputs.elicit(this.#call.questions, message, form, options));
  }

  /** Asks the user to open a page, for what must not pass through the client, such as a sign-in. */
  elicitUrl(message: string, url: string, options: ElicitUrlOptions = {}): Promise<Elicitation<undefined>> {
    return quiet(inputs.elicitUrl(this.#call.questions, this.idempotencyKey, { message, url }, options));
  }

  /** Sends an MCP input request as it is, and gives the result as it is. */
  ask(method: string, params: JsonObject = {}, options: AskOptions = {}): Promise<JsonObject> {
    return quiet(this.#call.questions.ask(method, params, options.key));
  }

  #changeVisibility(change: VisibilityChange, tools: string[]): void {
    if (tools.some((name) => typeof name !== "string")) {
      throw new TypeError("pass each tool's name as an argument of its own");
    }
    const { channel, number, ended } = this.#call;
    if (!ended) channel.notify(number, { case: "visibility", value: { change, tools } });
  }
}

/** A handler may ask several things and await them in turn, so a rejection can come before its `await`. */
function quiet<T>(answer: Promise<T>): Promise<T> {
  answer.catch(() => {});
  return answer;
}
