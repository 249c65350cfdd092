"""An agent of the OpenAI Agents SDK whose every request is assembled."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any, Unpack

from contextengine.adapters.runs import Run
from contextengine.core.advice import from_extra
from contextengine.core.errors import InputError
from contextengine.models.messages import to_openai
from contextengine.sdk.engine import ContextEngine
from contextengine.sdk.turn.request import TurnOptions


async def openai_agent(engine: ContextEngine, agent: Any, **options: Unpack[TurnOptions]) -> Any:
    """A copy of the agent with the engine's tools and memory. The run keeps its whole history."""
    agents, run = from_extra("agents", "openai-agents"), Run(engine, options)
    if hasattr(agent.model, "assembles_for"):
        raise InputError("This agent is adapted already, for another run and its entity. Give the original agent.")
    model = agent.model if isinstance(agent.model, agents.Model) else agents.MultiProvider().get_model(agent.model)

    def tool(name: str) -> Any:
        async def invoke(context: Any, arguments: str) -> Any:
            call = {"call_id": context.tool_call_id, "name": name, "arguments": arguments}
            output = (await run.execute(call)).to_openai()["output"]
            return output if isinstance(output, str) else [_as_output(part) for part in output]

        return agents.FunctionTool(name, "", {"type": "object", "properties": {}}, invoke, strict_json_schema=False)

    own = {getattr(each, "name", None) for each in agent.tools}
    ours = {name: tool(name) for name in await run.tool_names() if name not in own}

    async def assembled(
        instructions: str | None, items: Any, tools: list[Any], given: dict[str, Any]
    ) -> tuple[Any, ...]:
        if given.get("previous_response_id") or given.get("conversation_id"):
            raise InputError("The engine cannot see a history that OpenAI keeps. Use a session, or pass the history.")
        prompt = await run.prompt(
            [{"role": "user", "content": items}] if isinstance(items, str) else items, instructions
        )
        offered = [
            replace(ours[each["name"]], description=each["description"], params_json_schema=each["input_schema"])
            for each in prompt.tools
            if each["name"] in ours
        ]
        request = to_openai.responses_request(prompt)
        return request.get("instructions"), request["input"], [*(t for t in tools if t.name not in ours), *offered]

    class Assembling(agents.Model):  # type: ignore[misc,name-defined]
        assembles_for = run

        async def get_response(
            self, system_instructions: Any, input: Any, model_settings: Any, tools: Any, *more: Any, **given: Any
        ) -> Any:
            instructions, items, offered = await assembled(system_instructions, input, tools, given)
            return await model.get_response(instructions, items, model_settings, offered, *more, **given)

        async def stream_response(
            self, system_instructions: Any, input: Any, model_settings: Any, tools: Any, *more: Any, **given: Any
        ) -> AsyncIterator[Any]:
            instructions, items, offered = await assembled(system_instructions, input, tools, given)
            async for event in model.stream_response(instructions, items, model_settings, offered, *more, **given):
                yield event

        def get_retry_advice(self, request: Any) -> Any:
            return model.get_retry_advice(request)

    return agent.clone(model=Assembling(), model_settings=agent.model_settings, tools=[*agent.tools, *ours.values()])


def _as_output(part: dict[str, Any]) -> dict[str, Any]:
    """A tool's output has the API's parts, under shorter names."""
    return {**part, "type": part["type"].removeprefix("input_")}
