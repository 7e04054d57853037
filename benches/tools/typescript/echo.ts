import { Server } from "toolbay";
import { z } from "zod";

const server = new Server();
server.tool("echo", { input: z.object({ text: z.string() }) }, ({ text }) => text);
await server.run();
