"""Telemetry: logs, the sinks that traces go to, and reports on what was done and what it cost. It only listens."""
