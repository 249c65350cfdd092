"""What a role may write, erase and export. The owner may do everything."""

from fnmatch import fnmatchcase

from contextengine.config.settings import Settings
from contextengine.config.teams import RolePolicy
from contextengine.core.errors import CallRefused
from contextengine.core.records import Record

_OWNER = RolePolicy(erase="all")
_UNNAMED = RolePolicy()


class MemoryPolicy:
    def __init__(self, settings: Settings, role: str | None) -> None:
        by_role = settings.memory_policy
        self._role = role
        self._rules = _OWNER if role is None else by_role.get(role) or by_role.get("*", _UNNAMED)

    @property
    def erases_hidden(self) -> bool:
        return self._rules.erase == "all"

    def check_write(self, record: Record) -> None:
        kinds, keys = self._rules.kinds, self._rules.keys
        kind = record.kind if record.kind in _UNNAMED.kinds else "note"
        if kind not in kinds:
            raise self._refusal(f"write {kind}s; it may write: {', '.join(kinds) or 'nothing'}")
        if record.kind == "fact" and not any(fnmatchcase(record.key or "", glob) for glob in keys):
            raise self._refusal(f"write this key; its keys must match: {', '.join(keys) or 'nothing'}")

    def check_erase(self) -> None:
        if self._rules.erase == "none":
            raise self._refusal("erase")

    def check_export(self) -> None:
        if not self._rules.export:
            raise self._refusal("export")

    def _refusal(self, action: str) -> CallRefused:
        return CallRefused(f'The role `{self._role}` may not {action}. The user sets this in "memory_policy".')
