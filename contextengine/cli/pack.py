"""`pack` and `pr-audit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from contextengine.cli.options import AsJson, with_config
from contextengine.cli.output import inert, print_json, print_text
from contextengine.config.model import Config
from contextengine.core.errors import ConfigError
from contextengine.core.payloads import indented

Repo = Annotated[Path | None, typer.Option("--repo", help="The repository's folder. Default: this one.")]


@with_config()
def pack(
    config: Config,
    task: Annotated[str, typer.Argument(help="What is to be done, or - to read that from standard input.")],
    repo: Repo = None,
    workspace: Annotated[Path | None, typer.Option(help="A workspace.toml that names several repositories.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=1, help="The budget. Default: the model's, or 30,000.")] = None,
    top_files: Annotated[int | None, typer.Option(min=1, help="Pack no more files than this.")] = None,
    model_profile: Annotated[str | None, typer.Option(help="The model that the pack is for, such as gpt-4o.")] = None,
    delta_from: Annotated[Path | None, typer.Option(help="An earlier run's JSON. Print only what differs.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print the code that a task needs, within a token budget."""
    from contextengine.retrieval.code.guard import BudgetGuard

    if repo and workspace:
        raise ConfigError("Give --repo or --workspace, not both.")
    guard = BudgetGuard(max_tokens, top_files=top_files, model_profile=model_profile, config=config)
    task = sys.stdin.buffer.read().decode("utf-8-sig", "replace") if task == "-" else task
    run = guard.pack_context(task, repo, workspace=workspace, delta_from=delta_from)
    if as_json:
        print_json(run)
        return
    shown, risk = run.get("delta", run), run["quality_risk"]
    text = "\n".join(part["text"] for part in shown["compressed_context"])
    # A terminal must not obey a file's escape codes, and a pipe must get exactly what was counted.
    typer.echo((inert(text) if sys.stdout.isatty() else text).encode(), nl=False)
    notes = [
        f"Files: {len(shown['compressed_context'])}. Tokens: {shown['budget']['estimated_input_tokens']:,} of "
        f"{run['budget']['max_tokens']:,}. Risk: {risk['level']}. {risk['reason']}",
        *(f"No longer in the pack: {path}" for path in shown.get("removed", ())),
        *run["policy"]["violations"],
    ]
    typer.echo(inert("\n".join(notes)), err=True)


@with_config()
def pr_audit(
    config: Config,
    base: Annotated[str, typer.Option(help="The branch or commit that the change goes into.")],
    head: Annotated[str, typer.Option(help="The branch or commit that holds the change.")] = "HEAD",
    repo: Repo = None,
    out_prefix: Annotated[str | None, typer.Option(help="Write PREFIX.md and PREFIX.json.", metavar="PREFIX")] = None,
    max_increase: Annotated[str | None, typer.Option(help="Fail past this many tokens, or a share: 10%.")] = None,
    as_json: AsJson = False,
) -> None:
    """Report how a change grows the context that agents load."""
    from contextengine.models.profiles import DEFAULT_VOCABULARY
    from contextengine.retrieval.code.audit import audit, judged, markdown
    from contextengine.retrieval.code.pack.counting import tokenizer
    from contextengine.retrieval.code.pack.options import as_path, folder
    from contextengine.retrieval.code.pack.runs import save_report

    counter = tokenizer(DEFAULT_VOCABULARY, downloads=config.settings.downloads)
    report = judged(audit(folder(as_path(repo or ".", "--repo")), base, head, counter), max_increase)
    if out_prefix:
        save_report(f"{out_prefix}.md", markdown(report))
        save_report(f"{out_prefix}.json", indented(report) + "\n")
    if as_json:
        print_json(report)
    elif out_prefix:
        print_text(f"{report['token_increase']:+,} tokens. Wrote {out_prefix}.md and {out_prefix}.json.")
    else:
        print_text(markdown(report).rstrip())
    if not report["passed"]:
        growth, limit = report["token_increase"], report["max_increase"]
        typer.echo(f"The context grows by {growth:,} tokens, past the {limit:,} that --max-increase allows.", err=True)
        raise typer.Exit(1)
