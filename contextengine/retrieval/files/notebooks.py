"""A Jupyter notebook as text: each cell's source under a line that numbers it, and none of its outputs."""

import json
import re
from collections.abc import Sequence

from contextengine.core.payloads import as_object

_MARK = re.compile(r"^# %% cell (\d+)", re.MULTILINE)
_EMBEDDED = re.compile(r"(?<=;base64,)[A-Za-z0-9+/=]{100,}")


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def notebook_text(content: str) -> str | None:
    """None if it is no notebook. Cells count from 1, and one that is not code is written as comments."""
    try:
        notebook = as_object(json.loads(content))
        sheets = notebook.get("worksheets") or [notebook]  # as before version 4 of the format
        cells = [cell for sheet in sheets for cell in sheet["cells"]]
        sources = ["".join(cell.get("source") or cell.get("input") or "") for cell in cells]
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
        return None
    sections = []
    for number, (cell, source) in enumerate(zip(cells, sources, strict=True), 1):
        if source := _EMBEDDED.sub("…", re.sub(r"\r\n?", "\n", source).replace("\0", " ")).rstrip():
            is_code = cell.get("cell_type") == "code"
            source = source if is_code else re.sub(r"(?m)^(?=.)", "# ", source)
            source = _MARK.sub(r"#  %% cell \1", source)  # so that it cannot pass for another cell
            sections.append(f"# %% cell {number}{'' if is_code else ' (text)'}\n{source}\n")
    return "".join(sections).encode("utf-8", "replace").decode()


def cell_starts(lines: Sequence[str]) -> dict[int, int]:
    """Each cell's number, by the line of `notebook_text` that gives it."""
    return {line: int(found[1]) for line, text in enumerate(lines, 1) if (found := _MARK.match(text))}
