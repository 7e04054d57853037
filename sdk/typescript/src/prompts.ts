import { argumentsOf, invalid } from "./arguments.js";
import type { Awaitable } from "./awaitable.js";
import { type Completer, completersOf } from "./completion.js";
import { type Messages, toMessages } from "./content.js";
import { Context } from "./context.js";
import { type DefinitionOptions, define, type Entry, listing } from "./handler.js";
import { encode, stringify } from "./json.js";
import { fieldsOf, objectSchemaOf, parse, type Schema } from "./schema.js";

export interface PromptOptions<Input = Record<string, string>> extends DefinitionOptions {
  /** The arguments, as an object of strings. Without it the prompt takes none. */
  input?: Schema<unknown, Input> | undefined;
  /** Suggests values for arguments. Those with an `enum` complete by themselves. */
  complete?: { [Name in keyof NoInfer<Input>]?: Completer } | undefined;
}

export type PromptHandler<Input = Record<string, string>> = (
  args: Input,
  ctx: Context,
) => Awaitable<Messages>;

export interface Prompt extends Entry {
  completers: Map<string, Completer>;
}

export function prompt<Input>(
  name: string,
  options: PromptOptions<Input>,
  handler: PromptHandler<Input>,
): Prompt {
  const { input, description } = options;
  const fields = fieldsOf(objectSchemaOf(input, `the input of "${name}"`));
  const declared = fields.map(({ name, schema, required }) => ({
    name,
    description: schema.description,
    required,
  }));

  const completers = completersOf(
    name,
    fields.map((field) => field.name),
    options.complete,
  );
  for (const { name, schema } of fields) {
    if (Array.isArray(schema.enum) && !completers.has(name)) completers.set(name, schema.enum.map(String));
  }

  return {
    listing: listing({ prompts: [encode(define({ name, arguments: declared }, options))] }),
    completers,
    async invoke(call) {
      const given = argumentsOf(call);
      const missing = fields.find((field) => field.required && !Object.hasOwn(given, field.name));
      if (missing) throw invalid(`${missing.name} is required`);
      const turns = await handler(await parse(input, given, invalid), new Context(call));
      return { json: stringify({ description, messages: toMessages(turns) }) };
    },
  };
}
