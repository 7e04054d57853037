import { unescape as percentDecode } from "node:querystring";
import { chain } from "./awaitable.js";
import { type Completer, completersOf } from "./completion.js";
import { Block, resource as embed, toArray } from "./content.js";
import { Context } from "./context.js";
import { Code, Fault } from "./errors.js";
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
import { Template } from "./template.js";

/** The names of the `{name}` and `{+name}` parts of a URI template. */
type Variable<Uri extends string> = string extends Uri
  ? string
  : Uri extends `${string}{${infer Name}}${infer Rest}`
    ? (Name extends `+${infer Bare}` ? Bare : Name) | Variable<Rest>
    : never;

export interface ResourceOptions<Uri extends string = string> extends DefinitionOptions {
  /** The default is the URI. */
  name?: string | undefined;
  mimeType?: string | undefined;
  annotations?: JsonObject | undefined;
  /** Suggests values for the template's variables. */
  complete?: { [Name in Variable<Uri>]?: Completer } | undefined;
}

/** Returns or yields text or bytes, or returns JSON data. `undefined` means that there is no such resource. */
export type ResourceHandler<Uri extends string = string> = (
  variables: Record<Variable<Uri>, string>,
  ctx: Context,
) => unknown;

export interface Resource extends Entry {
  template: Template;
  completers: Map<string, Completer>;
}

export function resource<Uri extends string>(
  uri: Uri,
  options: ResourceOptions<Uri>,
  handler: ResourceHandler<Uri>,
): Resource {
  const { name = uri, mimeType, annotations } = options;
  const template = new Template(uri);
  const definition = encode(
    define({ [template.isFixed ? "uri" : "uriTemplate"]: uri, name, mimeType, annotations }, options),
  );
  return {
    listing: listing(template.isFixed ? { resources: [definition] } : { templates: [definition] }),
    template,
    completers: completersOf(uri, template.names, options.complete),
    invoke(call) {
      const wanted = call.request.name;
      const values = template.match(wanted) ?? [];
      const found = Object.fromEntries(values.map(([variable, value]) => [variable, percentDecode(value)]));
      return chain(handler(found as Record<Variable<Uri>, string>, new Context(call)), (value) =>
        render(wanted, value, mimeType),
      );
    },
  };
}

export function noSuchResource(uri: string): Fault {
  return new Fault(Code.noSuchResource, `no such resource: ${uri}`, { uri });
}

function render(uri: string, value: unknown, mimeType: string | undefined): Reply | Stream {
  if (value === undefined || value === null) throw noSuchResource(uri);
  if (isChunks(value)) return { chunks: value, mimeType };
  const items = toArray(value);
  const isEmbedded = (item: unknown): item is Block => item instanceof Block && item.type === "resource";
  const blocks = items.length > 0 && items.every(isEmbedded) ? items : [toContents(uri, value, mimeType)];
  return { json: stringify({ contents: blocks.map((block) => block.resource) }) };
}

function toContents(uri: string, value: unknown, mimeType: string | undefined): Block {
  if (typeof value === "string") return embed({ uri, mimeType: mimeType ?? "text/plain", text: value });
  if (value instanceof Uint8Array) {
    return embed({ uri, mimeType: mimeType ?? "application/octet-stream", blob: value });
  }
  return embed({ uri, mimeType: mimeType ?? "application/json", text: stringify(value) });
}
