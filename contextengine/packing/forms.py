"""Builds the forms of a block, and cuts texts to a length."""

from collections.abc import Callable, Mapping

from contextengine.core.blocks import Form

_LENGTHS = (64_000, 16_000, 4000, 1000, 200)
_NOT_WORTH_A_CUT = 60


def counted(texts: Mapping[str, str], count: Callable[[str], int]) -> tuple[Form, ...]:
    """Forms from named texts, fullest first. One that saves nothing over the one before it is left out."""
    forms: list[Form] = []
    for name, text in texts.items():
        tokens = count(text)
        if not forms or tokens < forms[-1].tokens:
            forms.append(Form(name, text, tokens))
    return tuple(forms)


def clip(text: str, characters: int) -> str:
    """The start of a text on one line, cut between words where there are any."""
    line = " ".join(text[: characters * 4].split())
    if len(line) <= characters and len(text) <= characters * 4:
        return line
    head = line[:characters]
    return (head.rpartition(" ")[0] if " " in head[characters // 2 :] else head) + "…"


def abridged(text: str, characters: int) -> str:
    """The start and the end of a text as they stand, and how much lay between."""
    if len(text) <= characters + _NOT_WORTH_A_CUT:
        return text
    head, tail = text[: characters - characters // 4], text[len(text) - characters // 4 :]
    return f"{head}\n[… {len(text) - characters:,} characters left out …]\n{tail}"


def ends(text: str, characters: int) -> str:
    """A long request's start and end, for searching by. What is wanted stands before or after pasted material."""
    half = characters // 2
    return text if len(text) <= characters else f"{text[:half]} …\n{text[-half:]}"


def ladder(longest: int) -> dict[str, int]:
    """The named lengths that a text of this length can be abridged to, longest first."""
    return {f"cut-{size}": size for size in _LENGTHS if size + _NOT_WORTH_A_CUT < longest}
