// Routes and calls through the proxy with the official TypeScript SDK. Arguments: the proxy's command line.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [command, ...args] = process.argv.slice(2);
const client = new Client({ name: "typescript-tests", version: "1" });
await client.connect(new StdioClientTransport({ command, args, env: process.env }));

await client.listTools();
const route = await client.callTool({ name: "ce_route", arguments: { query: "add two numbers", server: "everything" } });
const best = route._meta["contextengine/tools"][0].name;
const listed = (await client.listTools()).tools.map((tool) => tool.name);
const result = await client.callTool({ name: "ce_call", arguments: { name: best, arguments: { a: 2, b: 40 } } });

console.log(JSON.stringify({ best, listed, text: result.content[0].text }));
await client.close();
