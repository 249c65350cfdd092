"""Bearer tokens, by their hashes. A revoked one stays, so that revoking the last never opens the server."""

import hashlib
import secrets
import time
from dataclasses import asdict, dataclass, fields

from sqlalchemy import Column, Double, Table, Text, insert, or_, select, update

from contextengine.core.scope import Scope
from contextengine.store.database import Store, metadata

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("hash", Text, nullable=False, unique=True),
    Column("workspace", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("created", Double, nullable=False),
    Column("revoked", Double),
)

FROM_FILE = "token_file"
"""The name of the token that is read from the `token_file` setting."""


@dataclass(frozen=True)
class Token:
    id: str
    workspace: str
    role: str
    name: str
    created: float
    revoked: float | None = None

    @property
    def scope(self) -> Scope:
        return Scope(self.workspace, self.role)


_WITHOUT_HASH = select(*(tokens.c[field.name] for field in fields(Token)))


def token_hash(secret: str) -> str:
    """Secrets are long and random, so a slow or salted hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


class TokenStore(Store):
    """The bearer tokens that the HTTP server accepts."""

    async def add(self, secret: str, workspace: str, role: str, name: str) -> Token:
        """A secret that is known keeps its token as it is. A new one from the file revokes the file's earlier ones."""
        token, hashed = Token(secrets.token_hex(6), workspace, role, name, time.time()), token_hash(secret)
        async with self._database.write("tokens") as connection:
            if known := (await connection.execute(_WITHOUT_HASH.where(tokens.c.hash == hashed))).first():
                return Token(*known)
            if name == FROM_FILE:
                earlier = update(tokens).where(tokens.c.name == name, tokens.c.revoked.is_(None))
                await connection.execute(earlier.values(revoked=token.created))
            await connection.execute(insert(tokens).values(hash=hashed, **asdict(token)))
        return token

    async def find(self, hashed: str) -> Token | None:
        rows = await self._database.rows(_WITHOUT_HASH.where(tokens.c.hash == hashed))
        return Token(*rows[0]) if rows else None

    async def any(self) -> bool:
        return bool(await self._database.rows(select(tokens.c.id).limit(1)))

    async def all(self) -> list[Token]:
        return [Token(*row) for row in await self._database.rows(_WITHOUT_HASH.order_by(tokens.c.created))]

    async def revoke(self, id_or_secret: str) -> Token | None:
        meant = or_(tokens.c.id == id_or_secret, tokens.c.hash == token_hash(id_or_secret))
        active = update(tokens).where(meant, tokens.c.revoked.is_(None))
        async with self._database.write("tokens") as connection:
            await connection.execute(active.values(revoked=time.time()))
            row = (await connection.execute(_WITHOUT_HASH.where(meant))).first()
        return Token(*row) if row else None
