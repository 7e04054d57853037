import { argumentsOf, invalid } from "./arguments.js";
import { type Awaitable, chain } from "./awaitable.js";
import { audio, Block, image, resource } from "./content.js";
import { Context } from "./context.js";
import { TaskSupport } from "./gen/wire_pb.js";
import {
  type DefinitionOptions,
  define,
  type Entry,
  isChunks,
  listing,
  type Reply,
  type Stream,
} from "./handler.js";
import { encode, type JsonObject, stringify } from "./json.js";
import { Result } from "./result.js";
import { fieldsOf, jsonSchemaOf, objectSchemaOf, parse, resolve, type Schema, wrap } from "./schema.js";

export interface ToolOptions<Input = JsonObject, Output = unknown> extends DefinitionOptions {
  /** The arguments, as an object. Without it the tool takes none. */
  input?: Schema<unknown, Input> | undefined;
  /** What the handler returns, which becomes the structured output. */
  output?: Schema<Output, unknown> | undefined;
  /** MCP's hints, such as `{ readOnlyHint: true }`. */
  annotations?: JsonObject | undefined;
  /** A session does not see the tool until `ctx.enable` names it. */
  hidden?: boolean | undefined;
  /** The host may run a call again from the start, with the answers given so far. */
  resumable?: boolean | undefined;
  /** Whether a call may go on as a task. The default is "never". */
  task?: "never" | "optional" | "required" | undefined;
  /** The type of the bytes that the handler returns or yields. */
  mimeType?: string | undefined;
}

export type ToolHandler<Input = JsonObject, Output = unknown> = (
  args: Input,
  ctx: Context,
) => Awaitable<Output | Result>;

export interface Tool extends Entry {
  /** How to call it from the command line, unless it is hidden. */
  usage: string | undefined;
}

const TASK_SUPPORT = {
  never: TaskSupport.NEVER,
  optional: TaskSupport.OPTIONAL,
  required: TaskSupport.REQUIRED,
};

export function tool<Input>(name: string, options: ToolOptions<Input>, handler: ToolHandler<Input>): Tool {
  const { input, output, annotations, hidden = false, resumable = false, task = "never", mimeType } = options;
  if (!Object.hasOwn(TASK_SUPPORT, task)) throw new TypeError('task is "never", "optional" or "required"');

  const inputSchema = objectSchemaOf(input, `the input of "${name}"`);
  const returned = output && jsonSchemaOf(output, "output", `the output of "${name}"`);
  // MCP's structured output is always an object.
  const isWrapped = returned && resolve(returned, returned).type !== "object";
  const outputSchema = returned && (isWrapped ? wrap(returned) : { type: "object", ...returned });
  const definition = encode(define({ name, inputSchema, outputSchema, annotations }, options));

  function render(value: unknown): Awaitable<Reply | Stream> {
    if (value instanceof Result) return reply(value);
    if (output) {
      return chain(parse(output, value, unfit), (data = null) =>
        reply(
          new Result({ content: stringify(data), structuredContent: isWrapped ? { result: data } : data }),
        ),
      );
    }
    if (typeof value === "string")
      return { json: `{"content":[{"type":"text","text":${stringify(value)}}]}` };
    if (isChunks(value)) return { chunks: value, mimeType };
    return reply(toResult(value instanceof Uint8Array ? binary(name, value, mimeType) : value));
  }

  const required = fieldsOf(inputSchema).filter((field) => field.required);
  return {
    listing: listing({ tools: [{ definition, hidden, resumable, task: TASK_SUPPORT[task] }] }),
    usage: hidden ? undefined : [name, ...required.map((field) => `${field.name}=...`)].join(" "),
    invoke: (call) =>
      chain(parse(input, argumentsOf(call), invalid), (args) => {
        call.throwIfOver();
        return chain(handler(args, new Context(call)), render);
      }),
    recover: (_, message) => reply(new Result({ content: message, isError: true })),
  };
}

function reply(result: Result): Reply {
  return { json: stringify(result), isError: Boolean(result.isError) };
}

function unfit(problems: string): Error {
  return new TypeError(`the result does not fit the output schema: ${problems}`);
}

function toResult(value: unknown): Result {
  if (value === undefined || value === null) return new Result();
  if (value instanceof Block || (Array.isArray(value) && value.some((item) => item instanceof Block))) {
    return new Result({ content: value });
  }
  // What counts is the JSON: a Date, for one, is an object that becomes a string.
  const json = stringify(value);
  if (json.startsWith('"')) return new Result({ content: JSON.parse(json) });
  return new Result({ content: json, structuredContent: json.startsWith("{") ? value : undefined });
}

function binary(name: string, data: Uint8Array, mimeType = "application/octet-stream"): Block {
  if (mimeType.startsWith("image/")) return image(data, mimeType);
  if (mimeType.startsWith("audio/")) return audio(data, mimeType);
  return resource({ uri: `toolbay://results/${name}`, mimeType, blob: data });
}
