// Takes pictures of every view of the demo, light, dark and narrow:
//
//   TOOLBAY=target/debug/toolbay node tests/console/screenshots.mjs FOLDER
//
// docs/console.png is its `readme.png`, reduced to 256 colours.

import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { choose, field, goTo, launchBrowser, openPage, Project, press, ROOT, sees } from "./harness.mjs";

const LOOKS = {
  light: { colorScheme: "light", viewport: { width: 1360, height: 860 } },
  dark: { colorScheme: "dark", viewport: { width: 1360, height: 860 } },
  narrow: { colorScheme: "light", viewport: { width: 375, height: 812 }, deviceScaleFactor: 2 },
};

const folder = process.argv[2];
if (!folder) throw new Error("name the folder for the pictures");
const project = new Project(join(ROOT, "sdk-examples/console"), "shop");
const host = await project.serve();
const browser = await launchBrowser();

/** Gives the views something to show. */
async function useTheShop({ call, api }) {
  const carrier = createServer((_, response) => response.end()).listen(0, "127.0.0.1");
  await once(carrier, "listening");
  await call("orders__track", { url: `http://localhost:${carrier.address().port}/parcel/1041` });
  carrier.close();
  await call("reports__crash");
  const { pending } = await call("orders__refund", { order: 1043, amount: 18.25 });
  for (let n = 0; n < 150; n++) {
    if (n % 11 === 0) await call("reports__sales", { year: 2026, pause: 0.002 + (n % 7) / 900 });
    else if (n % 9 === 0) await call("orders__place", { customer: "Ada Lovelace", items: [{ sku: "tea" }] });
    else if (n % 7 === 0) await call("clock");
    else if (n % 37 === 0) await call("orders__ship", { order: 7 });
    else await call(n % 4 ? "orders__search" : "reports__chart");
    if (n === 142) await host.operator.api(`pending/${pending.id}`, { decision: "approve" });
    await sleep(Math.random() * 100);
  }
  await call(
    "orders__refund",
    '{"order":1042,"amount":129.50,"note":"Arrived broken; see the photo in the ticket"}',
  );
  await call("orders__ship", { order: 1043 });
  await call("orders__refund", { order: 1041, amount: 84, note: "see invoice-\u202efdp.exe" });
  await api("sessions", { id: "agent", tools: [{ name: "print_label", parameters: { type: "object" } }] });
  await call("print_label", { order: 1042, copies: 2 });
}

async function startSales(page) {
  await choose(page, "reports__sales");

  await field(page, "year").fill("2026");
  await field(page, "region").selectOption("americas");
  await field(page, "pause").fill("1.0");
  await press(page, "Call");
  await sees(page, "Jul 2026");
}

/** Each leads the page to what its picture shows. */
const SCENES = {
  async trace(page) {
    await goTo(page, "Trace");
    await page.getByRole("option", { name: "orders__place" }).first().click();
  },
  async servers(page) {
    await goTo(page, "Servers");
    await page.getByLabel("orders", { exact: true }).locator("summary").click();
  },
  async "servers-trouble"(page) {
    for (const name of ["orders", "reports", "clock"]) {
      await page.getByLabel(name, { exact: true }).locator("summary").click();
    }
  },
  async "inbox-approval"(page) {
    await goTo(page, "Inbox");
    await page.getByRole("option", { name: "invoice" }).click();
  },
  async "inbox-question"(page) {
    await page.getByRole("option", { name: "orders__ship" }).click();
  },
  "playground-stream": startSales,
  async "playground-form"(page) {
    await choose(page, "orders__place");
    await field(page, "customer").fill("Grace Hopper");
    await press(page, "Add item to items");
    await field(page, "items 1 sku").fill("teapot");
    await press(page, "Call");
    await sees(page, "Completed");
  },
  async "playground-image"(page) {
    await choose(page, "reports__chart");
    await press(page, "Call");
    await sees(page, "Completed");
  },
  async "playground-approval"(page) {
    await choose(page, "orders__refund");
    await field(page, "order").fill("1041");
    await field(page, "amount").fill("20.00");
    await press(page, "Call");
    await sees(page, "Deny");
  },
  async "playground-denied"(page) {
    await field(page, "Reason").fill("It was refunded last week");
    await press(page, "Deny");
    await sees(page, "Approval denied");
  },
  async "playground-resource"(page) {
    await choose(page, "orders://order/{number}", "Resources");
    await field(page, "number").fill("1042");
    await press(page, "Read");
    await sees(page, "Completed");
  },
  async "playground-prompt"(page) {
    await choose(page, "orders__apology", "Prompts");
    await field(page, "customer").fill("Alan Turing");
    await press(page, "Get");
    await sees(page, "Completed");
  },
  shortcuts: (page) => press(page, "Keyboard shortcuts"),
};

try {
  await useTheShop(host.caller);
  const signedIn = `${host.url}#token=${host.operator.token}`;
  const pages = {};
  for (const [look, options] of Object.entries(LOOKS))
    pages[look] = (await openPage(browser, host.url, options)).page;
  const shoot = async (scene, lead) => {
    for (const [look, page] of Object.entries(pages)) {
      await lead(page);
      await page.mouse.move(0, 0);
      await page.screenshot({ path: join(folder, `${scene}-${look}.png`), animations: "disabled" });
    }
  };
  await shoot("sign-in", (page) => sees(page, "Sign in to toolbay"));
  for (const page of Object.values(pages)) await page.goto(signedIn);
  for (const [scene, lead] of Object.entries(SCENES)) await shoot(scene, lead);

  const { page } = await openPage(browser, signedIn, {
    viewport: { width: 1200, height: 560 },
    deviceScaleFactor: 1.5,
  });
  await startSales(page);
  await page.mouse.move(0, 0);
  await page.screenshot({ path: join(folder, "readme.png"), animations: "disabled" });

  await host.stop();
  await shoot("away", async (page) => {
    await page.keyboard.press("Escape");
    await goTo(page, "Servers");
    await sees(page, "The host is not answering");
  });
} finally {
  await browser.close();
  await project.stop();
}
