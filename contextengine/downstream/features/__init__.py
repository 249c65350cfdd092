"""The servers' prompts, resources and tasks, as one client sees them across the fleet."""
