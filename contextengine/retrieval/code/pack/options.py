"""A pack's options, and the files that can hold them: a repository's config, and a workspace's list of repositories."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, TypeVar

from pydantic import Field, StrictInt, ValidationError, model_validator

from contextengine.config.files.parsing import parse, read_text
from contextengine.config.files.problems import describe
from contextengine.config.layouts import is_within
from contextengine.config.section import Section
from contextengine.core.errors import ConfigError
from contextengine.packing.policy import Risk

Location = str | os.PathLike[str]

_CONFIG_NAMES = (".contextengine.toml", "contextengine.toml")
_Positive = Annotated[StrictInt, Field(gt=0)]
_Model = TypeVar("_Model", bound=Section)


class Repository(NamedTuple):
    root: Path
    prefix: str = ""
    """In a workspace, its name and a slash."""
    exclude: tuple[str, ...] = ()


class Options(Section):
    max_tokens: _Positive | None = None
    top_files: _Positive | None = None
    model_profile: str | None = None
    exclude: tuple[str, ...] = ()
    strict: bool = False
    max_files_included: Annotated[StrictInt, Field(ge=0)] | None = None
    max_quality_risk_level: Risk | None = None

    @classmethod
    def given(cls, **values: object) -> Self:
        """From arguments, where None means that one was not given."""
        return _checked(cls, {name: value for name, value in values.items() if value is not None}, "Invalid option")

    def over(self, defaults: "Options") -> "Options":
        own = self.model_dump(include=set(Options.model_fields), exclude_unset=True)
        return defaults.model_copy(update=own | {"exclude": defaults.exclude + self.exclude})


class _WorkspaceMember(Section):
    path: str
    name: str | None = None
    exclude: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _as_people_write_it(cls, member: Any) -> Any:
        if isinstance(member, dict):
            return {"name" if key == "label" else key: value for key, value in member.items()}
        return {"path": member}


class _Workspace(Options):
    name: str = ""
    repos: tuple[_WorkspaceMember, ...] = Field(min_length=1)


def as_path(given: Location, name: str) -> Path:
    if not isinstance(given, str | os.PathLike) or "\0" in str(given):
        raise ConfigError(f"`{name}` must be a path, and is {given!r:.80}.")
    return Path(os.path.expanduser(given))  # noqa: PTH111 - `Path.expanduser` raises for an unknown user


def read_options(file: Location) -> Options:
    return _read(Options, as_path(file, "config_path"))


def locate(repo: Location | None, workspace: Location | None) -> tuple[list[Repository], Options]:
    """The repositories, and the defaults that they come with."""
    if workspace is None:
        root = folder(as_path("." if repo is None else repo, "repo"))
        options = _own_options(root)
        return [Repository(root)], options
    file = as_path(workspace, "workspace")
    file = file / "workspace.toml" if file.is_dir() else file
    described = _read(_Workspace, file)
    members: dict[str, Repository] = {}
    for member in described.repos:
        root = folder(file.parent / as_path(member.path, "path"), f"{file}: ")
        name = member.name or root.name
        if name in members or "/" in name or not name.isprintable():
            raise ConfigError(f'{file}: "{name}" cannot name {root}. Give each repository its own `name`, with no "/".')
        members[name] = Repository(root, f"{name}/", _own_options(root).exclude + member.exclude)
    return list(members.values()), described.over(Options())


def folder(path: Path, where: str = "") -> Path:
    if not os.path.isdir(path):  # noqa: PTH112 - `Path.is_dir` raises for a name that is too long
        raise ConfigError(f"{where}{path} is not a folder. Give the path of the repository's folder.")
    if not os.access(path, os.R_OK | os.X_OK):
        raise ConfigError(f"{where}{path} cannot be read. Check its permissions.")
    return path.resolve()


def _own_options(root: Path) -> Options:
    files = (root / name for name in _CONFIG_NAMES)
    return next((read_options(file) for file in files if file.is_file() and is_within(file, root)), Options())


def _read(model: type[_Model], file: Path) -> _Model:
    return _checked(model, parse(read_text(file), file), str(file))


def _checked(model: type[_Model], values: Mapping[str, object], where: str) -> _Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        elsewhere = {"repo_roots": "in the user's own config; a repository cannot widen what may be read"}
        raise ConfigError(f"{where}: {describe(error, model, elsewhere)}") from None
