"""An audit as Markdown, for a pull request's comment or a job's summary."""

from contextengine.core.payloads import Json

_MOST_ROWS = 50  # GitHub refuses a comment of over 65,536 characters


def markdown(report: Json) -> str:
    base, head, increase = report["base"], report["head"], report["token_increase"]
    share = f" ({increase / report['base_tokens']:+.1%})" if report["base_tokens"] else ""
    lines = [
        "## Context audit",
        "",
        f"From {_code(base['ref'])} ({base['commit'][:8]}) to {_code(head['ref'])} ({head['commit'][:8]}), the context "
        f"that agents load goes from {report['base_tokens']:,} to {report['head_tokens']:,} tokens: "
        f"**{increase:+,}**{share}.",
    ]
    if report["max_increase"] is not None:
        verdict = "within" if report["passed"] else "**over**"
        lines += ["", f"That is {verdict} the limit of {report['max_increase']:,} tokens."]
    if servers := report["mcp_servers_added"]:
        lines += ["", "MCP servers added, whose tool definitions come on top of this:", ""]
        lines += [f"- {_code(server['name'])} in {_code(server['path'])}" for server in servers]
    for problem in report["problems"]:
        lines += ["", f"Not checked for MCP servers: {_code(problem)}"]
    files = [file for file in report["files"] if file["kind"] != "skipped"]
    if files:
        lines += ["", "| File | Why it counts | Base | Head | Change |", "|---|---|--:|--:|--:|"]
        lines += map(_row, files[:_MOST_ROWS])
    if len(files) > _MOST_ROWS:
        lines += ["", f"{len(files) - _MOST_ROWS:,} more files are in the JSON report."]
    if skipped := len(report["files"]) - len(files):
        lines += ["", f"Not counted, being binary, generated, huge or secret: {skipped:,} of the files."]
    return "\n".join([*lines, ""])


def _row(file: Json) -> str:
    reasons = [] if file["kind"] == "imported" else [file["status"]]
    if file["kind"] == "instructions":
        reasons.insert(0, "agent instructions")
    reasons += [f"newly imported by {_code(path)}" for path in file["newly_imported_by"][:1]]
    figures = f"{file['base_tokens']:,} | {file['head_tokens']:,} | {file['token_increase']:+,}"
    return f"| {_code(file['path'])} | {', '.join(reasons)} | {figures} |"


def _code(text: str) -> str:
    """Names come from the author of the change, so they stay inside their code span and their cell."""
    shown = "".join(char if char.isprintable() and char not in "`|" else "\ufffd" for char in text[:300])
    return f"`{shown}`"
