"""Prints traces and the summary as text. Untrusted text is kept to one line, so that it cannot pose as a row."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from contextengine.cli.output import print_quoted, print_table, print_text
from contextengine.core.payloads import Json
from contextengine.core.trace import TOOL_ERROR
from contextengine.packing.forms import clip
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
    saving_parts,
    savings_figures,
)

_TIMELINE = 24
_CHART = 40
_TOOLS = 30
_NAMES = 6
_MARKS = dict(zip(KINDS, "#m=+.", strict=True))


def print_traces(found: Json) -> None:
    """Whatever `traces` read: a listing, one trace, or the ledger."""
    if "trace" in found:
        _explain(found["trace"])
        for answer in found.get("why", ()):
            _heading(f"{answer['tool']}: {answer['verdict']}")
            print_text(clip(answer["explanation"], 1000))
    elif "traces" in found:
        _list(found["traces"], "No traces match. They appear once a client routes or calls a tool through the proxy.")
        if ledger := found["ledger"]:
            calls, usd = sum(row["calls"] for row in ledger), sum(row["usd"] or 0 for row in ledger)
            cost = f"{dollars(usd)}{' and some unpriced' if any(row['unpriced'] for row in ledger) else ''}"
            _heading(f"The engine made {counted(calls, 'model call')}: {cost}. --costs shows them.")
    else:
        _ledger(found["ledger"])


def print_summary(summary: Json) -> None:
    calls, routes = summary["calls"], summary["routes"]
    role = f", role {summary['role']}" if summary["role"] else ""
    times = f", {moment(summary['first'])} to {moment(summary['last'])}" if summary["traces"] else ""
    print_text(f"Workspace {summary['workspace']}{role}: {counted(summary['traces'], 'trace')}{times}")
    print_text(f"{counted(routes['count'], 'route')}, {counted(calls['count'], 'call')}, {calls['errors']:,} failed")
    if summary["period_start"] is not None:
        print_text(f"Period: {moment(summary['period_start'])} to {moment(summary['generated'])}")
    for note in summary["notes"]:
        print_text(clip(note, 300))
    _composition(summary["composition"])
    _savings(summary["savings"])
    _heading("Model costs")
    _ledger(summary["ledger"])
    _heading("Servers, as last seen")
    _table(("Server", "State", "Tools", "Calls", "Errors", "Start", "Last error"), map(_server, summary["servers"]))
    _heading(f"Tools, the {_TOOLS} most called" if len(summary["tools"]) > _TOOLS else "Tools")
    _table(("Tool", "Calls", "Errors", "Median", "95th pct"), map(_tool, summary["tools"][:_TOOLS]))
    _heading(f"Tools never used in these traces: {len(summary['unused_tools']):,}")
    by_server = groupby(summary["unused_tools"], key=lambda tool: tool["server"])
    unused = [(server, [tool["name"] for tool in tools]) for server, tools in by_server]
    _table((), [(server, len(names), _some(names)) for server, names in unused], empty="")
    _heading(f"Routes that led to no call: {routes['unfollowed']:,} of {routes['count']:,}")
    _list(summary["unfollowed_routes"], "")
    if shown := summary["trace"] or next(iter(summary["recent"]), None):
        _heading("Trace" if summary["trace"] else "Latest trace")
        _explain(shown)


def _savings(savings: Json) -> None:
    _heading("Savings, estimated in tokens at cache prices")
    print_text(" ".join(filter(None, (savings["verdict"], savings["next_step"]))))
    rows = []
    if savings["proxied_tokens"]:
        rows.append(("Connected directly", f"{amount(savings['direct_tokens'])} tokens"))
        rows.append(("Through the proxy", f"{amount(savings['proxied_tokens'])} tokens"))
        rows += [(f"- {label}", words) for label, words, _ in saving_parts(savings)]
    print_table((), [*rows, *savings_figures(savings)])
    _heading("Assumptions")
    print_table((), [("-", assumption) for assumption in savings["assumptions"]])


def _heading(text: str) -> None:
    print_text(f"\n{clip(text, 200)}")


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "None.") -> None:
    if lines := [[_one_line(cell) for cell in row] for row in rows]:
        print_table(headings, lines)
    elif empty:
        print_text(empty)


def _one_line(cell: object) -> str:
    text = "" if cell is None else str(cell)
    return text if text.isprintable() and len(text) <= 300 else clip(text, 300)


def _list(traces: Sequence[Json], empty: str) -> None:
    def row(trace: Json) -> tuple[object, ...]:
        root, tokens = trace["spans"][0], sum(trace["tokens"].values())
        what = (trace["kind"], clip(subject(trace), 70), duration(root["seconds"]), f"{tokens:,}" if tokens else "")
        return (
            trace["id"][:8],
            moment(root["started"]),
            *what,
            clip((root["error"] or "").removeprefix(f"{TOOL_ERROR}: "), 70),
        )

    _table(("Id", "Time", "Kind", "What", "Took", "Tokens", "Error"), map(row, traces), empty)


def _explain(trace: Json) -> None:
    root = trace["spans"][0]
    facts = {
        "Id": trace["id"],
        "Query" if "query" in root["attributes"] else trace["kind"].capitalize(): subject(trace),
        "Time": moment(root["started"]),
        "Client": trace["client"],
        "Role": trace["scope"]["role"],
        "Offered by route": (trace["route"] or "")[:8],
        "Caller's trace": trace["caller"] and trace["caller"]["trace_id"],
        "Tokens": ", ".join(f"{kind} {count:,}" for kind, count in trace["tokens"].items()),
    }
    _table((), [(label, value) for label, value in facts.items() if value])
    for label, text in (("Error", root["error"]), ("Stderr", root["attributes"].get("stderr"))):
        if text:
            print_text(label)
            print_quoted(str(text))
    print_text()
    rows = []
    for bar in waterfall(trace):
        line = "." * min(int(bar.offset * _TIMELINE), _TIMELINE - 1) + "#" * max(round(bar.width * _TIMELINE), 1)
        details = f"failed: {clip(bar.error, 100)}; {bar.details}" if bar.error else bar.details
        rows.append(
            ("  " * bar.depth + bar.name, duration(bar.seconds), line[:_TIMELINE].ljust(_TIMELINE, "."), details)
        )
    _table(("Span", "Took", "Timeline", "Details"), rows)
    if trace["decisions"]:
        print_text()
        fields = ("block", "kind", "action", "form", "tokens", "score", "reason")
        decisions = ([decision[field] for field in fields] for decision in trace["decisions"])
        _table(("Candidate", "Kind", "Fate", "Form", "Tokens", "Score", "Why"), decisions)


def _composition(composition: Json) -> None:
    _heading(f"What entered the context, in tokens per {period(composition['step_seconds'])}")
    totals = composition["totals"]
    kinds = [kind for kind in KINDS if kind != "other" or totals[kind]]
    print_text("   ".join(f"{_MARKS[kind]} {kind} {amount(totals[kind])}" for kind in kinds))
    bars = [(bar, total) for bar in composition["bars"] if (total := sum(bar[kind] for kind in kinds))]
    tallest = max((total for _, total in bars), default=1)
    rows = [
        (moment(bar["start"]), amount(total), "".join(_MARKS[k] * round(bar[k] * _CHART / tallest) for k in kinds))
        for bar, total in bars
    ]
    _table((), rows, empty="")


def _ledger(ledger: list[Json]) -> None:
    _table(*ledger_table(ledger), empty="The engine has called no model.")


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES
    return ", ".join(names[:_NAMES]) + (f" and {rest:,} more" if rest > 0 else "")


def _server(server: Json) -> tuple[object, ...]:
    counts = (server["tools"], server["calls"], server["errors"])
    error = f"{moment(server['last_error_at'])} {server['last_error'] or ''}".strip()
    return server["name"], server["state"], *counts, duration(server["start_seconds"]), error


def _tool(tool: Json) -> tuple[object, ...]:
    return tool["name"], tool["count"], tool["errors"], duration(tool["median_seconds"]), duration(tool["p95_seconds"])
