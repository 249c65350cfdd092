"""Ranks the indexed tools for a request, with no language model."""

import re
from dataclasses import dataclass

import numpy as np

from contextengine.core.tools import Tool
from contextengine.models.embedder import Embedder
from contextengine.routing.index import ToolIndex
from contextengine.search.analyser import terms
from contextengine.search.fusion import best, fuse

_DENSE_WEIGHT = 0.7
_CLAUSE_WEIGHT = 0.5
_MAX_CLAUSES = 6
_CLAUSE_BREAK = re.compile(r"[.;?!]\s+|[。；？！\n]|,?\s+(?:and then|then|and also|also|after that|and)\s+")


@dataclass(frozen=True)
class Match:
    tool: Tool
    score: float
    named: bool = False
    """The request was this tool's name."""


@dataclass(frozen=True)
class Ranking:
    matches: list[Match]
    method: str


async def rank(index: ToolIndex, embedder: Embedder, query: str, limit: int, server: str | None) -> Ranking:
    """A request may hold several steps, so a tool also gains from the clause that suits it best."""
    clauses = [clause for clause in _CLAUSE_BREAK.split(query) if len(terms(clause)) > 1][:_MAX_CLAUSES]
    texts = [query, *clauses] if len(clauses) > 1 else [query]
    lexical = [index.lexical.scores(terms(text)) for text in texts]
    if index.vectors is None:
        method, fused, eligible = "lexical", [fuse((1.0, scores)) for scores in lexical], lexical[0] > 0
    else:
        dense = [index.vectors @ vector for vector in await embedder.embed_queries(texts)]
        fused = [fuse((_DENSE_WEIGHT, d), (1 - _DENSE_WEIGHT, w)) for d, w in zip(dense, lexical, strict=True)]
        method, eligible = "hybrid", np.ones(len(index.tools), dtype=bool)
    scores = fused[0] if len(fused) == 1 else (1 - _CLAUSE_WEIGHT) * fused[0] + _CLAUSE_WEIGHT * np.max(fused, axis=0)
    if server is not None:
        eligible = np.array([tool.server == server for tool in index.tools], dtype=bool)
    positions = [position for position in best(np.where(eligible, scores, -np.inf), limit) if eligible[position]]
    return Ranking([Match(index.tools[position], float(scores[position])) for position in positions], method)
