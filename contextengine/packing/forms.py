"""Builds the forms of a block."""

from collections.abc import Callable, Mapping

from contextengine.core.blocks import Form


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
