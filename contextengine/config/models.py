"""Settings for the language models that the engine itself may call."""

from contextengine.config.section import Section


class ModelSettings(Section):
    router_model: str | None = None
    memory_model: str | None = None
