"""Settings for packing repositories."""

from contextengine.config.section import Section


class CodeSettings(Section):
    pass
