"""A project as an entity: the one meant when a call names none, and the other names that it has records under."""

from functools import lru_cache
from pathlib import Path

from contextengine.config.projects import Project, ProjectFinder, home_and_above, project_at
from contextengine.core.context import CallContext
from contextengine.core.payloads import one_line
from contextengine.core.records import USER
from contextengine.core.turns import TurnContext
from contextengine.store.records.queries import Records

_PREFIX = "project:"


class Projects:
    def __init__(self, finder: ProjectFinder) -> None:
        self._finder = finder
        self.configured = _entity_of(finder.configured)

    def at(self, folder: Path) -> str | None:
        """The entity of `--project`, or else of the project that holds the folder. It reads the disk."""
        return self.configured or _entity_of(project_at(folder))

    async def current(self, context: CallContext) -> str | None:
        if isinstance(context, TurnContext) and context.entity:
            return context.entity
        return _entity_of(await self._finder.current(context))


def is_project(entity: str) -> bool:
    return entity.startswith(_PREFIX)


@lru_cache(4096)
def main_name(entity: str) -> str:
    """A subfolder's or worktree's entity is its repository's, and the home folder's is the user."""
    folder = Path(entity.removeprefix(_PREFIX))
    if not entity.startswith(_PREFIX) or not folder.is_absolute() or "\0" in entity:
        return entity
    return _entity_of(project_at(folder)) or USER


async def names_of(records: Records, entity: str) -> list[str]:
    """The entity, and those whose main name it is."""
    if entity == USER:
        return [USER, *await records.known([_entity(folder) for folder in home_and_above()])]
    stored = await records.entities_starting(_PREFIX) if entity.startswith(_PREFIX) else ()
    return [entity, *(name for name in stored if name != entity and main_name(name) == entity)]


def _entity_of(project: Project | None) -> str | None:
    return _entity(project.identity) if project else None


def _entity(folder: Path) -> str:
    """By the whole path, since many projects have a folder called `api`."""
    return one_line(f"{_PREFIX}{folder.as_posix()}")
