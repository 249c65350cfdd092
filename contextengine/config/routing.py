"""Settings for choosing tools."""

from pydantic import Field

from contextengine.config.section import Section


class RoutingSettings(Section):
    route_budget: int = Field(2000, ge=100)
    embedding_model: str | None = "Xenova/all-MiniLM-L6-v2"
    learn_from_use: bool = True
