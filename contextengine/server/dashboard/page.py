"""Renders a summary as HTML. Every value is escaped, and the page's policy lets only its own script run."""

import base64
import hashlib
import math
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from contextengine.core.payloads import Json, well_formed
from contextengine.telemetry.explain import subject, waterfall
from contextengine.telemetry.report import KINDS
from contextengine.telemetry.wording import (
    amount,
    counted,
    dollars,
    duration,
    ledger_table,
    moment,
    period,
    savings_figures,
)

_FOLDER = Path(__file__).parent / "templates"
_SCRIPT = (_FOLDER / "live.js").read_text(encoding="utf-8")
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
POLICY = (
    f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{_SCRIPT_HASH}'; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'"
)


def report_page(summary: Json, *, live: bool = False, since: str = "") -> str:
    return _render("report.html", **summary, live=live, since=since)


def login_page(*, refused: bool, variable: str | None) -> str:
    return _render("login.html", refused=refused, variable=variable)


def _render(template: str, **values: object) -> str:
    return well_formed(_environment().get_template(template).render(values))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    figures = (amount, counted, dollars, duration, moment, period, share)
    parts = (subject, waterfall, savings_figures, ledger_table)
    environment.filters.update({function.__name__: function for function in (*figures, *parts)})
    environment.globals.update(
        kinds=KINDS,
        axis_top=axis_top,
        policy=POLICY,
        script=Markup(_SCRIPT),
        style=Markup((_FOLDER / "style.css").read_text(encoding="utf-8")),
    )
    return environment


def share(part: float, whole: float = 1) -> str:
    """A CSS length."""
    return f"{100 * part / whole if whole else 0:.2f}%"


def axis_top(bars: list[Json]) -> int:
    """The least round number above the tallest bar whose quarters are round too."""
    tallest = max([4, *(sum(bar[kind] for kind in KINDS) for bar in bars)])
    unit = 10 ** math.floor(math.log10(tallest / 4))
    return next(int(4 * unit * n) for n in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if 4 * unit * n >= tallest)
