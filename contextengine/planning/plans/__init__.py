"""A plan is a stored pipeline with a goal, constraints and criteria. Its spec has versions; its steps have outcomes."""
