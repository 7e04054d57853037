interface Variable {
  name: string;
  /** The characters that its value cannot hold. */
  stops: string;
  /** The literal text behind it. */
  suffix: string;
}

/** RFC 6570's `{name}`, which stays within a segment, and `{+name}`. A fixed URI has no variables. */
export class Template {
  readonly #prefix: string;
  readonly #variables: Variable[] = [];

  constructor(template: string) {
    const [prefix = "", ...parts] = template.split(/\{([^{}]*)\}/);
    this.#prefix = prefix;
    for (let at = 0; at < parts.length; at += 2) {
      const [part = "", suffix = ""] = parts.slice(at, at + 2);
      const name = part.replace(/^\+/, "");
      if (!/^\w+$/.test(name) || this.names.includes(name)) {
        throw new TypeError(`cannot use {${part}} in ${template}; write {name} or {+name}, each name once`);
      }
      this.#variables.push({ name, stops: name === part ? "/?#" : "\n\r\u2028\u2029", suffix });
    }
  }

  get names(): string[] {
    return this.#variables.map(({ name }) => name);
  }

  get isFixed(): boolean {
    return this.#variables.length === 0;
  }

  /** Each variable's name and raw value, if the URI fits. Earlier variables take as much as they can. */
  match(uri: string): [string, string][] | undefined {
    if (!uri.startsWith(this.#prefix)) return undefined;
    // Backtracking would let a long URI stall the server. So work from the last variable to the first, and
    // note for each place where the variable would end if it started there, or 0 if it cannot start there.
    const tables: Uint32Array[] = [];
    for (const { stops, suffix } of this.#variables.toReversed()) {
      const [next] = tables;
      const ends = new Uint32Array(uri.length);
      for (let end = uri.length, furthest = 0; end > this.#prefix.length; end--) {
        const rest = end + suffix.length;
        if (stops.includes(uri.charAt(end - 1))) furthest = 0;
        else if (!furthest && (next ? next[rest] : rest === uri.length) && uri.startsWith(suffix, end)) {
          furthest = end;
        }
        ends[end - 1] = furthest;
      }
      tables.unshift(ends);
    }

    const values: [string, string][] = [];
    let start = this.#prefix.length;
    for (const [at, { name, suffix }] of this.#variables.entries()) {
      const end = tables[at]?.[start];
      if (!end) return undefined;
      values.push([name, uri.slice(start, end)]);
      start = end + suffix.length;
    }
    return start === uri.length ? values : undefined;
  }
}
