"""Conversations in each provider's shape.

Inside the engine a message is `{"role", "content": [parts]}`, with the parts of Anthropic's API, which has a place for
nearly everything. A part or a field that only one provider understands is kept as it came, and sent only to that one.
"""
