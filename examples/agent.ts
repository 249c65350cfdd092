// One turn of an agent, with its tools and memory from a contextengine server. It needs no package.
//
//   CONTEXTENGINE_URL=http://127.0.0.1:8000 CONTEXTENGINE_TOKEN=cet_... ANTHROPIC_API_KEY=... \
//     node examples/agent.ts customer_42 "What did they order last?"       (Node 22.18 or later)

type Block = { type: string; text?: string };
type Message = { role: "user" | "assistant"; content: string | Block[] };
type Assembled = { request: object; total_tokens: number };
type Executed = { message: Block; text: string };

const env = process.env;
const MAX_ROUNDS = 10;

async function post<T>(url: string, headers: Record<string, string>, body: object): Promise<T> {
  const response = await fetch(url, {
    method: "POST",
    headers: { "content-type": "application/json", ...headers },
    body: JSON.stringify(body),
  });
  if (!response.ok) throw new Error(`${url}: ${response.status} ${await response.text()}`);
  return (await response.json()) as T;
}

function engine<T>(operation: "assemble" | "execute" | "turns", body: object): Promise<T> {
  const url = `${env.CONTEXTENGINE_URL ?? "http://127.0.0.1:8000"}/v1/${operation}`;
  return post<T>(url, { authorization: `Bearer ${env.CONTEXTENGINE_TOKEN}` }, body);
}

function model(request: object): Promise<{ content: Block[] }> {
  const url = `${env.ANTHROPIC_BASE_URL ?? "https://api.anthropic.com"}/v1/messages`;
  const headers = { "x-api-key": env.ANTHROPIC_API_KEY ?? "", "anthropic-version": "2023-06-01" };
  return post(url, headers, { model: "claude-sonnet-4-6", max_tokens: 2048, ...request });
}

async function turn(entity_id: string, question: string): Promise<string> {
  const history: Message[] = [{ role: "user", content: question }];
  const tool_results: string[] = [];
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const { request } = await engine<Assembled>("assemble", { history, entity_id, budget: 30_000, format: "anthropic" });
    const { content } = await model(request);
    const calls = content.filter((block) => block.type === "tool_use");
    if (calls.length === 0) {
      const answer = content.map((block) => block.text ?? "").join("");
      await engine("turns", { entity_id, user_message: question, assistant_response: answer, tool_results });
      return answer;
    }
    const results = await Promise.all(calls.map((call) => engine<Executed>("execute", { call, entity_id })));
    history.push({ role: "assistant", content }, { role: "user", content: results.map((result) => result.message) });
    tool_results.push(...results.map((result) => result.text));
  }
  throw new Error(`No answer after ${MAX_ROUNDS} rounds of tool calls.`);
}

const [entity = "user", question = "What can you do?"] = process.argv.slice(2);
turn(entity, question).then(console.log);
