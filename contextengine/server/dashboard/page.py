"""Renders a summary as HTML. Every value is escaped, and the page's policy lets only its own script run."""

import base64
import hashlib
import math
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from urllib.parse import urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from jinja2.runtime import Context
from markupsafe import Markup

from contextengine.core.payloads import Json, well_formed
from contextengine.server.dashboard.search import TRACE_KINDS
from contextengine.telemetry.explain import near_misses, subject, waterfall
from contextengine.telemetry.health import unavailable_servers
from contextengine.telemetry.report import KINDS
from contextengine.telemetry.wording import (
    amount,
    counted,
    dollars,
    duration,
    ledger_table,
    moment,
    period,
    saving_parts,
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


def traces_page(filters: dict[str, str], shown: Json) -> str:
    """`shown` is a page of traces, one trace with its explanation, or the `problem` that kept them from being read."""
    template = "explained.html" if "trace" in shown else "traces.html"
    return _render(template, **shown, filters=filters, live=True, since=filters.get("since", ""))


def problem_page(problem: str) -> str:
    return _render("problem.html", problem=problem, live=True, since=None)


def login_page(*, refused: bool, variable: str | None) -> str:
    return _render("login.html", refused=refused, variable=variable)


def memory_page(name: str, **values: object) -> str:
    return _render(f"memory/{name}.html", **values)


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
    parts = (subject, waterfall, saving_parts, savings_figures, ledger_table)
    environment.filters.update({function.__name__: function for function in (*figures, *parts)})
    for function in (linked, exact_time, near_misses, unavailable_servers):
        environment.filters[function.__name__] = function
    environment.globals.update(
        traces_address=traces_address,
        trace_kinds=TRACE_KINDS,
        kinds=KINDS,
        axis_top=axis_top,
        policy=POLICY,
        script=Markup(_SCRIPT),
        style=Markup((_FOLDER / "style.css").read_text(encoding="utf-8")),
    )
    return environment


def traces_address(**filters: object) -> str:
    """Relative, so that it holds behind a reverse proxy's prefix."""
    given = {name: well_formed(str(value)) for name, value in filters.items() if value}
    return f"traces?{urlencode(given)}".rstrip("?")


@pass_context
def linked(context: Context, text: object, **filters: object) -> object:
    """The text as a link to these traces of the page's period. A saved page has nowhere to lead."""
    if not context["live"]:
        return text
    return Markup('<a href="{}">{}</a>').format(traces_address(**{"since": context["since"], **filters}), text)


def exact_time(when: float) -> str:
    """With its offset, since a local hour comes twice when the clocks go back."""
    return datetime.fromtimestamp(when, UTC).astimezone().isoformat()


def share(part: float, whole: float = 1) -> str:
    """A CSS length."""
    return f"{100 * part / whole if whole else 0:.2f}%"


def axis_top(bars: list[Json]) -> int:
    """The least round number above the tallest bar whose quarters are round too."""
    tallest = max([4, *(sum(bar[kind] for kind in KINDS) for bar in bars)])
    unit = 10 ** math.floor(math.log10(tallest / 4))
    return next(int(4 * unit * n) for n in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10) if 4 * unit * n >= tallest)
