"""The `ce_pack_repo` tool, and which folders it may read."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from contextengine.calls.builtin import Arguments, Builtin
from contextengine.config.layouts import project_of
from contextengine.config.model import Config
from contextengine.config.projects import ProjectFinder
from contextengine.core.background import in_daemon_thread
from contextengine.core.context import CallContext
from contextengine.core.errors import CallRefused
from contextengine.core.payloads import Json
from contextengine.core.tools import text_result
from contextengine.core.trace import record_pack, record_tokens
from contextengine.models.tokens import Tokenizers
from contextengine.retrieval.files.skipping import skips_folder

if TYPE_CHECKING:
    from contextengine.retrieval.code.pack.selection import Selection

_DESCRIPTION = (
    "Find and pack the source code that a task, bug report or traceback needs from a local repository: "
    "the most relevant files and functions, with line numbers, within a token budget."
)
_NOTE_TOKENS = 80
_SMALLEST_NOTED_BUDGET = 500


class PackArguments(Arguments):
    task: str = Field(description="What is to be done. Include any symbols, paths and tracebacks.")
    repo: str = Field("", max_length=4096, description="The repository's root. Default: the project's.")
    max_tokens: int | None = Field(None, gt=0)
    top_files: int | None = Field(None, gt=0)


def code_tools(config: Config, projects: ProjectFinder, tokenizers: Tokenizers) -> list[Builtin]:
    async def run(given: PackArguments, context: CallContext) -> Json:
        tokenizer, settings = await tokenizers.ready(), config.settings
        found = await projects.current(context)
        roots = _roots(config, found.folder if found else None)

        def pack() -> tuple["Selection", int]:
            from contextengine.retrieval.code.pack.job import Job
            from contextengine.retrieval.code.pack.options import Options, locate

            repositories, defaults = locate(_permitted(given.repo, roots), None)
            budget = given.max_tokens or min(defaults.max_tokens or settings.pack_budget, settings.pack_budget)
            budget = min(budget, settings.result_budget or budget)  # a smaller pack is better than a cut one
            top_files = given.top_files or defaults.top_files
            options = Options(max_tokens=budget, top_files=top_files, exclude=defaults.exclude)
            job = Job(given.task, repositories, options, config.data_dir, lambda _: tokenizer)
            if budget < _SMALLEST_NOTED_BUDGET:
                return job.select(), budget
            selection = job.select(reserve=_NOTE_TOKENS)
            if (needed := tokenizer.count(_note(selection, budget))) > _NOTE_TOKENS:
                selection = job.select(reserve=min(needed + _NOTE_TOKENS, budget // 2))
            return selection, budget

        selection, budget = await in_daemon_thread(pack)
        if not selection.parts:
            raise CallRefused(selection.reason)
        noted = selection.text + _note(selection, budget)
        tokens = await in_daemon_thread(lambda: tokenizer.count(noted))
        if tokens > budget:
            noted, tokens = selection.text, selection.tokens
        record_pack(selection.pack)
        record_tokens("results", tokens)
        summary = {
            "files_included": [part.path for part in selection.parts],
            "budget": {"max_tokens": budget, "estimated_input_tokens": tokens},
            "quality_risk": {"level": selection.risk, "reason": selection.reason},
        }
        return text_result(noted, pack=summary)

    return [Builtin("ce_pack_repo", _DESCRIPTION, PackArguments, run, "reads")]


def _note(selection: "Selection", budget: int) -> str:
    return f"\n[Packed to {budget:,} tokens. Risk of a gap: {selection.risk}. {selection.reason}]"


def _permitted(repo: str, roots: list[Path]) -> Path:
    """The folder to pack. The refusal is the same whether or not it exists, so it reveals nothing of the disk."""
    if not roots:
        raise CallRefused(
            "No folder may be packed, since no project is open. The user can start the client in one, start the proxy "
            'with --project, or list folders under "repo_roots" in their own config.'
        )
    if "\0" not in repo:
        written = os.path.expanduser(repo.strip())  # noqa: PTH111 - `Path.expanduser` raises for an unknown user
        # Not `Path.resolve`, which raises for a loop of links.
        meant = [Path(os.path.realpath(root / written)) for root in roots]
        allowed = [folder for folder in meant if any(_is_open_under(folder, root) for root in roots)]
        if found := next(filter(os.path.isdir, allowed), None):
            return found
        if allowed == meant:
            return allowed[0]
    raise CallRefused(
        f"That folder is outside those that may be packed: {', '.join(map(str, roots))}. "
        'The user can add it to "repo_roots" in their own config.'
    )


def _is_open_under(folder: Path, root: Path) -> bool:
    """Naming `.git` or `.ssh` itself must not get round their being skipped."""
    return folder.is_relative_to(root) and not any(map(skips_folder, folder.relative_to(root).parts))


def _roots(config: Config, found: Path | None) -> list[Path]:
    """The folders that may be packed. A config that a project ships, such as its `.mcp.json`, opens only that one."""
    project, shipped_by = config.project or found, project_of(config.file) if config.file else None
    if config.file and not shipped_by and project and project != Path.home():
        is_checked_in = config.file.is_relative_to(project) and (project / ".git").exists()
        shipped_by = project if is_checked_in else None
    listed = () if shipped_by else map(Path, config.settings.repo_roots)
    return [root.resolve() for root in (config.project or shipped_by or found, *listed) if root]
