import { type Content, type ContentBlock, textOf, toArray, toBlock } from "./content.js";
import { isObject, type JsonObject, stringify } from "./json.js";

/** An MCP CallToolResult, whose content may be given as text. */
export interface ResultInit {
  /** The default is the JSON of `structuredContent`, or none. */
  content?: Content | readonly Content[] | undefined;
  structuredContent?: unknown;
  isError?: boolean | undefined;
  _meta?: JsonObject | undefined;
  [member: string]: unknown;
}

/** A tool's whole result. It keeps members that it does not know. */
export class Result {
  content: ContentBlock[];
  structuredContent: unknown;
  isError: boolean | undefined;
  _meta: JsonObject | undefined;
  readonly #others: JsonObject;

  constructor(init: ResultInit = {}) {
    if (!isObject(init)) throw new TypeError("write new Result({ content })");
    const { content, structuredContent, isError, _meta, ...others } = init;
    const fallback = () => (structuredContent === undefined ? [] : stringify(structuredContent));
    this.content = toArray(content ?? fallback()).map(toBlock);
    this.structuredContent = structuredContent;
    this.isError = isError;
    this._meta = _meta;
    this.#others = others;
  }

  /** The text blocks, joined by newlines. */
  get text(): string {
    return textOf(this.content);
  }

  /** A copy with text blocks, embedded resources' text and the strings in `structuredContent` rewritten. */
  mapText(change: (text: string) => string): Result {
    const data = this.structuredContent;
    return new Result({
      ...this.toJSON(),
      content: this.content.map((block) => mapBlock(block, change)),
      structuredContent:
        data === undefined
          ? undefined
          : JSON.parse(stringify(data), (_, value) => (typeof value === "string" ? change(value) : value)),
    });
  }

  toJSON(): JsonObject {
    const { content, structuredContent, isError, _meta } = this;
    return { content: content.map(toBlock), structuredContent, isError, _meta, ...this.#others };
  }
}

function mapBlock<T extends JsonObject>(block: T, change: (text: string) => string): T {
  if (typeof block.text === "string") block = { ...block, text: change(block.text) };
  return isObject(block.resource) ? { ...block, resource: mapBlock(block.resource, change) } : block;
}
