"""What a model made of each server, by the hash of the model and the server's content."""

from sqlalchemy import JSON, Column, Double, Table, Text

from contextengine.store.catalog.json_cache import JsonCache
from contextengine.store.database import metadata

hierarchies = Table(
    "hierarchies",
    metadata,
    Column("key", Text, primary_key=True),
    Column("written", Double, nullable=False),
    Column("outline", JSON, nullable=False),
)


class HierarchyCache(JsonCache):
    table = hierarchies
    kept_days = 365
