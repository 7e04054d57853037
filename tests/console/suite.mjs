// What each test file shares: one browser, and one host for the tests that do not disturb each other.

import assert from "node:assert/strict";
import { after, before, test as unboundedTest } from "node:test";
import { launchBrowser, openPage, Project } from "./harness.mjs";

const DEADLINE = { timeout: 60_000 };
let browser;
let shared;

before(async () => {
  browser = await launchBrowser();
}, DEADLINE);
after(() => Promise.all([browser?.close(), shared?.project.stop()]), DEADLINE);

/** A test that fails if it hangs, or if any page that it opens has a fault. */
export function test(name, body) {
  unboundedTest(name, DEADLINE, async (t) => {
    const [pages, projects] = [[], []];
    const tools = {
      /** A project of the test's own. */
      project() {
        projects.push(new Project());
        return projects.at(-1);
      },
      async open(url, options) {
        pages.push(await openPage(browser, url, options));
        return pages.at(-1).page;
      },
      /** The shared host, and a new page on it. */
      async visit(options) {
        if (!shared) {
          const project = new Project();
          shared = { project, host: project.console() };
        }
        const host = await shared.host;
        return { host, page: await tools.open(host.url, options) };
      },
    };
    try {
      await body(tools);
    } catch (error) {
      for (const { stderr } of [...projects, shared?.project ?? []].flat())
        t.diagnostic(stderr.slice(-30).join("\n"));
      for (const { page, faults } of pages)
        t.diagnostic([...faults, await page.innerText("body")].join("\n"));
      throw error;
    } finally {
      await Promise.all(pages.map(({ page }) => page.context().close()));
      await Promise.all(projects.map((project) => project.stop()));
    }
    assert.deepEqual(
      pages.flatMap(({ faults }) => faults),
      [],
    );
  });
}
