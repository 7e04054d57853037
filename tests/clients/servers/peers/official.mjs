// native.py on the official TypeScript SDK, in one era only.
//
//   official.mjs ERA           serves stdio
//   official.mjs ERA PORT KEY  serves HTTP to those who send KEY in the header X-Key

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { NodeStreamableHTTPServerTransport, toNodeHandler } from "@modelcontextprotocol/node";
import {
  completable,
  createMcpHandler,
  inputRequired,
  McpServer,
  ResourceTemplate,
} from "@modelcontextprotocol/server";
import { StdioServerTransport, serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const [era, port, key] = process.argv.slice(2);
const TOKEN = randomUUID();
const BOARD = "peer://board";

const grown = [];
let board = "blank";
/** Over stateless HTTP a server lasts for one request, so changes are announced through this instead. */
let notifier;

const futures = new Map();
function future(name) {
  if (!futures.has(name)) {
    const made = {};
    made.promise = new Promise((resolve) => Object.assign(made, { resolve }));
    futures.set(name, made);
  }
  return futures.get(name);
}

const text = (value) => ({ content: [{ type: "text", text: value }] });
const contents = (uri, value) => ({ contents: [{ uri: uri.href, mimeType: "text/plain", text: value }] });

/**
 * Makes `requests` one after the other, and finishes with their answers. For a handshake-era client, the SDK
 * turns each round into a request of its own.
 */
function asking(call, requests, finish) {
  const answers = JSON.parse(call.requestState() ?? "[]");
  if (call.inputResponses?.next) answers.push(call.inputResponses.next);
  const next = requests[answers.length];
  if (!next) return finish(answers);
  return inputRequired({ inputRequests: { next }, requestState: JSON.stringify(answers) });
}

function build() {
  const capabilities = { logging: {}, resources: { subscribe: true } };
  const server = new McpServer({ name: "peer", version: "0" }, { capabilities });
  const subscribed = new Set();
  server.server.setRequestHandler("resources/subscribe", ({ params }) => subscribed.add(params.uri) && {});
  server.server.setRequestHandler("resources/unsubscribe", ({ params }) => {
    subscribed.delete(params.uri);
    return {};
  });

  function tool(name, parameters, handler) {
    const inputSchema = z.object(Object.fromEntries(parameters.map((parameter) => [parameter, z.string()])));
    server.registerTool(name, { inputSchema }, async (args, { mcpReq }) => {
      const value = (await handler(args, mcpReq)) ?? "done";
      return typeof value === "string" ? text(value) : value;
    });
  }

  for (const name of ["token", ...grown]) tool(name, [], () => TOKEN);
  tool("protocol", [], () => server.server.getNegotiatedProtocolVersion());

  server.registerTool(
    "add",
    { inputSchema: z.object({ a: z.int(), b: z.int() }), outputSchema: z.object({ sum: z.int() }) },
    ({ a, b }) => ({ ...text(JSON.stringify({ sum: a + b })), structuredContent: { sum: a + b } }),
  );

  tool("steps", ["gate"], async ({ gate }, call) => {
    call.signal.addEventListener("abort", () => future(gate).resolve("cancelled"));
    for (const progress of [1, 2, 3]) {
      const params = {
        progressToken: call._meta.progressToken,
        progress,
        total: 3,
        message: `${gate} ${progress}`,
      };
      await call.notify({ method: "notifications/progress", params });
    }
    await future(gate).promise;
    return `${gate} is open`;
  });
  tool("release", ["gate"], ({ gate }) => future(gate).resolve("released"));
  tool("outcome", ["gate"], ({ gate }) => future(gate).promise);

  tool("chatter", ["topic"], async ({ topic }, call) => {
    for (const level of ["debug", "warning", "error"]) await call.log(level, { topic }, "chatter");
  });

  tool("sample", ["prompt"], ({ prompt }, call) => {
    const messages = [{ role: "user", content: { type: "text", text: prompt } }];
    const request = inputRequired.createMessage({ messages, maxTokens: 9 });
    return asking(call, [request], ([reply]) => `${reply.model} said ${reply.content.text}`);
  });
  tool("roots", [], (_, call) =>
    asking(call, [inputRequired.listRoots()], ([{ roots }]) => roots.map(({ uri }) => uri).join(" ")),
  );
  tool("interview", [], (_, call) => {
    const requestedSchema = z.object({ word: z.string() });
    const requests = ["First?", "Second?"].map((message) =>
      inputRequired.elicit({ message, requestedSchema }),
    );
    return asking(call, requests, (answers) =>
      answers.map((one) => one.content?.word ?? one.action).join(" "),
    );
  });

  tool("write", ["text"], async (args) => {
    board = args.text;
    if (notifier) notifier.resourceUpdated(BOARD);
    else if (era === "stateless" || subscribed.has(BOARD))
      await server.server.sendResourceUpdated({ uri: BOARD });
  });
  tool("grow", ["name"], ({ name }) => {
    grown.push(name);
    if (notifier) notifier.toolsChanged();
    else tool(name, [], () => TOKEN);
  });

  server.registerResource("board", BOARD, {}, (uri) => contents(uri, board));
  const echo = new ResourceTemplate("peer://echo/{word}", { list: undefined });
  server.registerResource("echo", echo, {}, (uri, { word }) => contents(uri, word));

  const tone = completable(z.string(), (typed) =>
    ["kind", "blunt", "brief"].filter((one) => one.startsWith(typed)),
  );
  server.registerPrompt("review", { argsSchema: z.object({ tone }) }, (args) => ({
    messages: [{ role: "user", content: { type: "text", text: `Be ${args.tone}.` } }],
  }));
  return server;
}

function statelessHandler() {
  const handler = createMcpHandler(build, { legacy: "reject" });
  notifier = handler.notify;
  return toNodeHandler(handler);
}

function handshakeHandler() {
  const sessions = new Map();
  return async (request, response) => {
    const id = request.headers["mcp-session-id"];
    if (id && !sessions.has(id)) return response.writeHead(404).end();
    if (id) return sessions.get(id).handleRequest(request, response);
    const transport = new NodeStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (made) => sessions.set(made, transport),
    });
    await build().connect(transport);
    await transport.handleRequest(request, response);
  };
}

if (port) {
  const handle = era === "stateless" ? statelessHandler() : handshakeHandler();
  const listener = createServer((request, response) =>
    request.headers["x-key"] === key ? handle(request, response) : response.writeHead(403).end(),
  );
  listener.listen(Number(port), "127.0.0.1", () => {
    console.error(`Serving MCP at http://127.0.0.1:${listener.address().port}/mcp`);
  });
} else if (era === "stateless") {
  serveStdio(build, { legacy: "reject" });
} else {
  await build().connect(new StdioServerTransport());
}
