"""Settings for logs and traces."""

from typing import Literal

from pydantic import Field

from contextengine.config.section import Section


class TelemetrySettings(Section):
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    trace_days: float = Field(30, gt=0)
    trace_megabytes: float = Field(200, gt=0)
    trace_file: str | None = Field(None, min_length=1)
    trace_stderr: bool = False
    otlp_endpoint: str | None = Field(None, pattern=r"^https?://[^/\s]+")
    price_model: str = Field("claude-sonnet-4-6", min_length=1)
