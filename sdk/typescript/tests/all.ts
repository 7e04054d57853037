// Runs the tests in one process, because starting tsx for each file would take most of the time.

import { readdirSync } from "node:fs";

const files = readdirSync(new URL(".", import.meta.url)).filter((file) => file.endsWith(".test.ts"));
await Promise.all(files.map((file) => import(`./${file}`)));
