"""An answer to a question that cites the records it rests on."""

import re
from dataclasses import dataclass

from contextengine.core.records import ID_PATTERN, Record, now
from contextengine.core.redaction import redact
from contextengine.core.scope import Scope
from contextengine.memory.model import MemoryModel
from contextengine.memory.recall.finder import Recalled

_TASK = (
    "Answer the question from the records alone, in a few sentences. After each claim put the id of its record in "
    "square brackets. Say so if records are in conflict, or if they do not hold the answer."
)
_CITATION = re.compile(rf" ?\[?({ID_PATTERN.pattern})\]?")
_MOST_TOKENS = 600


@dataclass(frozen=True)
class Answer(Recalled):
    """`records` are those that the text cites. With no model, the text is the records themselves."""


async def answer(model: MemoryModel, scope: Scope, question: str, recalled: Recalled, budget: int) -> Answer:
    material = f"Today: {now():%Y-%m-%d}\nRecords:\n{recalled.text}\n\nQuestion: {question}"
    allowed = min(_MOST_TOKENS, budget // 2)
    if not recalled.records:
        return Answer(recalled.text, recalled.records)
    text = await model.text("memory_answer", scope, _TASK, material, allowed, asked_for=True)
    if text is None:
        return Answer(recalled.text, recalled.records)
    shown = {record.id: record for record in recalled.records}
    cited: dict[str, Record] = {id: shown[id] for id in ID_PATTERN.findall(text) if id in shown}
    text = redact(_CITATION.sub(lambda match: match[0] if match[1] in shown else "", text))
    return Answer(text if cited else f"{text}\n(It cites no record.)", list(cited.values()))
