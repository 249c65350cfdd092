"""Settings for document corpora."""

from contextengine.config.section import Section


class CorpusSettings(Section):
    pass
