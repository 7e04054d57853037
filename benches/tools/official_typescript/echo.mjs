// On stdio, or given `http`, on a free port.

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { NodeStreamableHTTPServerTransport } from "@modelcontextprotocol/node";
import { McpServer } from "@modelcontextprotocol/server";
import { StdioServerTransport } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const server = new McpServer({ name: "bench", version: "0" });
server.registerTool("echo", { inputSchema: z.object({ text: z.string() }) }, ({ text }) => ({
  content: [{ type: "text", text }],
}));

if (process.argv[2] === "http") {
  const transport = new NodeStreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    enableJsonResponse: true,
  });
  await server.connect(transport);
  const listener = createServer((request, response) => transport.handleRequest(request, response));
  listener.listen(0, "127.0.0.1", () => {
    console.error(`Serving MCP at http://127.0.0.1:${listener.address().port}/mcp`);
  });
} else {
  await server.connect(new StdioServerTransport());
}
