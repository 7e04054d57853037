import { type Awaitable, chain } from "./awaitable.js";
import { isObject, type JsonObject } from "./json.js";

/**
 * A [Standard Schema](https://standardschema.dev) that can give its JSON Schema, such as one from zod,
 * or a plain JSON Schema. It turns an `Input` into an `Output`.
 */
export type Schema<Input = unknown, Output = Input> = StandardSchema<Input, Output> | JsonSchema;

export interface JsonSchema {
  readonly [keyword: string]: unknown;
  readonly "~standard"?: never;
}

interface StandardSchema<Input, Output> {
  readonly "~standard": {
    readonly version: 1;
    readonly vendor: string;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
    readonly validate: (value: unknown) => Awaitable<{ readonly value?: unknown; readonly issues?: Issues }>;
    readonly jsonSchema: Record<Side, (options: { readonly target: "draft-2020-12" }) => JsonObject>;
  };
}

type Side = "input" | "output";
type Issues = readonly Issue[] | undefined;

interface Issue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

/** The JSON Schema of what a schema takes in or gives out. `what` names it in errors. */
export function jsonSchemaOf(schema: Schema, side: Side, what: string): JsonObject {
  const standard = schema["~standard"];
  if (!standard) {
    if (!isObject(schema) || Object.values(schema).some((member) => Object(member)["~standard"])) {
      throw new TypeError(`${what} must be one schema, such as z.object({ ... }), or a JSON Schema`);
    }
    return schema;
  }
  if (!standard.jsonSchema) {
    throw new TypeError(
      `${what} is a ${standard.vendor} schema that does not implement Standard JSON Schema`,
    );
  }
  try {
    // MCP assumes this dialect, so naming it would only cost a model tokens.
    const { $schema: _, ...rest } = standard.jsonSchema[side]({ target: "draft-2020-12" });
    return rest;
  } catch (cause) {
    throw new TypeError(`${what} has no JSON Schema: ${cause}`, { cause });
  }
}

/** The JSON Schema of arguments or of a form, which must be an object. */
export function objectSchemaOf(schema: Schema | undefined, what: string): JsonObject {
  if (!schema) return { type: "object", properties: {}, additionalProperties: false };
  const json = jsonSchemaOf(schema, "input", what);
  if ((resolve(json, json).type ?? "object") !== "object") throw new TypeError(`${what} must be an object`);
  return { type: "object", ...json };
}

/** Runs a Standard Schema over a value. A plain JSON Schema lets it through. */
export function parse<T>(
  schema: Schema<unknown, T> | undefined,
  value: unknown,
  toError: (problems: string) => Error,
): Awaitable<T> {
  const standard = schema?.["~standard"];
  if (!standard) return value as T;
  return chain(standard.validate(value), (result) => {
    if (result.issues) throw toError(result.issues.map(explain).join("; "));
    return result.value as T;
  });
}

/** The members of an object's schema, with references followed. */
export function fieldsOf(root: JsonObject): { name: string; schema: JsonObject; required: boolean }[] {
  const { properties, required } = resolve(root, root);
  return Object.entries(isObject(properties) ? properties : {}).map(([name, field]) => ({
    name,
    schema: resolve(root, field),
    required: Array.isArray(required) && required.includes(name),
  }));
}

/** Follows a reference to one of the root's `$defs`. */
export function resolve(root: JsonObject, schema: unknown): JsonObject {
  if (!isObject(schema)) return {};
  const { $ref, ...rest } = schema;
  const target = typeof $ref === "string" && Object(root.$defs)[$ref.replace("#/$defs/", "")];
  return isObject(target) ? { ...target, ...rest } : schema;
}

/** The schema of `{ result }`. The schema's references to itself move with it. */
export function wrap(schema: JsonObject): JsonObject {
  const result = JSON.parse(JSON.stringify(schema), (key, value) =>
    key === "$ref" && /^#($|\/)/.test(value) ? `#/properties/result${value.slice(1)}` : value,
  );
  return { type: "object", properties: { result }, required: ["result"] };
}

function explain({ path = [], message }: Issue): string {
  const where = path.map((step) => String(typeof step === "object" ? step.key : step)).join(".");
  return where ? `${where}: ${message}` : message;
}
