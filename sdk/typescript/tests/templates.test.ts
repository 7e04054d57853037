import assert from "node:assert/strict";
import { test } from "node:test";
import { Template } from "../src/template.js";

test("a long URI does not make a template backtrack", () => {
  const template = new Template("log://{y}-{m}-{d}.txt");
  const dashes = "-".repeat(100_000);
  assert.equal(template.match(`log://${dashes}`), undefined);
  assert.equal(template.match(`log://${dashes}/.txt`), undefined);
  assert.deepEqual(template.match(`log://${dashes}.txt`)?.flat(), ["y", dashes.slice(4), "m", "-", "d", "-"]);
});

test("a template matches what a greedy regular expression would", () => {
  const uris = ["x"];
  for (const uri of uris) if (uri.length < 7) uris.push(...[..."a-/\n"].map((letter) => uri + letter));
  uris.push("", "a", "xa?", "xa#", "xa\r", "xa\u2028", "xa\u2029", "x🦀-é");
  for (const text of [
    "x",
    "x{a}",
    "{+a}",
    "x{a}{b}",
    "x{a}-{b}-",
    "x{+a}/{b}",
    "x{a}--{+b}",
    "x{+a}-{b}{+c}",
  ]) {
    const template = new Template(text);
    const pattern = new RegExp(`^${text.replace(/\{\+\w\}/g, "(.+)").replace(/\{\w\}/g, "([^/?#]+)")}$`);
    for (const uri of uris) {
      const values = template.match(uri)?.map(([, value]) => value);
      assert.deepEqual([text, uri, values], [text, uri, pattern.exec(uri)?.slice(1)]);
    }
  }
});
