"""A server's summary and categories as a model writes them: asked for, checked, and laid over the real tools."""

from collections.abc import Sequence

from contextengine.core.errors import ModelError
from contextengine.core.payloads import Json, as_object, well_formed
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.core.tools import Tool
from contextengine.models.answers import json_object
from contextengine.models.llm import LanguageModels
from contextengine.packing.forms import clip
from contextengine.routing.index.categories import MAX_CATEGORIES, OTHER, SUMMARY_CHARACTERS, Hierarchy, categories
from contextengine.routing.llm.prompts import OUTLINE_SERVER

_ANSWER_TOKENS = 4096
_SECONDS = 60
_LABEL_CHARACTERS = 40


async def write_outline(models: LanguageModels, model: str, scope: Scope, server: str, tools: Sequence[Tool]) -> Json:
    """`server` is the prompt's text. In the outline, each name is one of `tools` and stands once."""
    answer = json_object(
        await models.complete(
            "hierarchy",
            scope,
            model=model,
            system=OUTLINE_SERVER,
            user=server,
            max_tokens=_ANSWER_TOKENS,
            json_mode=True,
            timeout=_SECONDS,
        )
    )
    summary = answer.get("summary")
    if not isinstance(summary, str) or not summary.strip():
        raise ModelError("The model's JSON has no summary.")
    unsorted = {tool.original for tool in tools}
    groups: dict[str, list[str]] = {}
    for label, names in as_object(answer.get("categories")).items():
        if label.strip() and isinstance(names, list) and len(groups) < MAX_CATEGORIES:
            for name in names:
                if isinstance(name, str) and name in unsorted:
                    unsorted.remove(name)
                    groups.setdefault(_line(label, _LABEL_CHARACTERS), []).append(name)
    return {"summary": _line(summary, SUMMARY_CHARACTERS), "categories": list(groups.items())}


def outlined(outline: Json, tools: Sequence[Tool]) -> Hierarchy:
    """No tool is lost: those that the model left out are sorted without it."""
    rest = {tool.original: tool for tool in tools}
    groups = {label: tuple(rest.pop(name) for name in names) for label, names in outline["categories"]}
    left = tuple(rest.values())
    for label, members in ({OTHER: left} if groups and len(left) == 1 else categories(left)).items():
        groups[label] = groups.get(label, ()) + members
    return Hierarchy(outline["summary"], groups)


def _line(text: str, characters: int) -> str:
    return clip(redact(well_formed(text)), characters)
