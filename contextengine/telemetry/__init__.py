"""What was done and what it cost: logs, the sinks that traces go to, and reports. It only listens."""
