"""What each server listed when it last ran."""

from sqlalchemy import JSON, Column, Double, Table, Text

from contextengine.store.catalog.json_cache import JsonCache
from contextengine.store.database import metadata

listings = Table(
    "listings",
    metadata,
    Column("key", Text, primary_key=True),
    Column("fetched", Double, nullable=False),
    Column("listing", JSON, nullable=False),
)


class ListingCache(JsonCache):
    table = listings
    kept_days = 90
