// The official conformance suite, against the servers in this folder.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { promisify } from "node:util";
import { listening, PACKAGES, ROOT, scratch, toolbay } from "../clients/node/programs.mjs";

const SUITE = join(PACKAGES, "conformance/dist/index.js");
const DEADLINE = { timeout: 120_000 };

let host;
before(async () => {
  const config = join(ROOT, "tests/conformance/toolbay.toml");
  host = await listening(toolbay([config, "--http", "127.0.0.1:0", "--no-auth"]));
}, DEADLINE);
after(() => host?.stop(), DEADLINE);

const suite = (args, signal) => promisify(execFile)(process.execPath, [SUITE, ...args], { signal });

/** The names of the server scenarios that a revision requires. */
async function required(revision) {
  const { stdout } = await suite(["list", "--requirements", revision]);
  const section = stdout.split("\n\n").find((part) => part.startsWith("Server scenarios"));
  return [...section.matchAll(/^ {2}- (\S+)$/gm)].map(([, name]) => name);
}

/**
 * Runs the suite, and checks that each of `scenarios` passed. This is stricter than the suite's exit status,
 * which lets through warnings, and scenarios that were skipped.
 */
async function assertPasses(t, scenarios, ...selection) {
  const folder = scratch();
  const args = ["server", "--url", host.url, "--output-dir", folder, ...selection];
  const failure = await suite(args, t.signal).then(
    () => null,
    (error) => error,
  );
  const reports = readdirSync(folder);
  const problems = scenarios.flatMap((scenario) => {
    const report = reports.find((name) => new RegExp(`^server-${scenario}-\\d{4}-`).test(name));
    if (!report) return [`${scenario}: did not run`];
    const checks = JSON.parse(readFileSync(join(folder, report, "checks.json")));
    const bad = checks.filter(({ status }) => status === "FAILURE" || status === "WARNING");
    if (bad.length > 0) return bad.map((check) => `${scenario}: ${check.id}: ${check.errorMessage}`);
    return checks.some(({ status }) => status === "SUCCESS") ? [] : [`${scenario}: checked nothing`];
  });
  if (problems.length > 0) assert.fail([...problems, "The host's stderr:", ...host.stderr.lines].join("\n"));
  assert.ifError(failure);
}

for (const [revision, count] of [
  ["2025-11-25", 30],
  ["2026-07-28", 37],
]) {
  test(`${count} of ${count} scenarios for ${revision}`, DEADLINE, async (t) => {
    const scenarios = await required(revision);
    assert.equal(scenarios.length, count);
    await assertPasses(t, scenarios, "--requirements", revision);
  });
}

// No revision requires these. The tenth of the tasks scenarios always skips itself.
for (const scenario of [
  "http-header-validation",
  "http-custom-header-server-validation",
  "tasks-lifecycle",
  "tasks-capability-negotiation",
  "tasks-wire-fields",
  "tasks-request-state-removal",
  "tasks-mrtr-input",
  "tasks-request-headers",
  "tasks-dispatch-and-envelope",
  "tasks-required-task-error",
  "tasks-mrtr-composition",
]) {
  test(scenario, DEADLINE, (t) => assertPasses(t, [scenario], "--scenario", scenario));
}
