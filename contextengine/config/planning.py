"""Settings for pipelines, scripts, plans and resilient calls."""

from contextengine.config.section import Section


class PlanningSettings(Section):
    pass
