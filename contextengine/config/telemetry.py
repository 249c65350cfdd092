"""Settings for logs and traces."""

from typing import Literal

from contextengine.config.section import Section


class TelemetrySettings(Section):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
