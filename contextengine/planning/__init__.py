"""Planning: pipelines, scripts and plans, which make many tool calls in one turn. Start at `planner.py`."""
