"""Logs on stderr, rendered by structlog and redacted. Only the commands set this up; the SDK leaves logging alone."""

import logging
import sys
from functools import cached_property

from contextengine.core.redaction import redact


def log_to_stderr(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    # Other packages' records go through the redactor too, but only their errors are worth reading.
    logging.basicConfig(level=logging.WARNING if level == "debug" else logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("contextengine").setLevel(level.upper())


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return redact(self._structured.format(record))

    @cached_property
    def _structured(self) -> logging.Formatter:
        import structlog  # on first use: it would double the time to the first `tools/list`

        return structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.processors.TimeStamper(fmt="iso"),
                structlog.stdlib.add_log_level,
                structlog.stdlib.ExtraAdder(),
                structlog.processors.format_exc_info,
            ],
            processors=[
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.LogfmtRenderer(key_order=["timestamp", "level", "event"]),
            ],
        )
