"""One turn of an agent that calls its model itself.

Each part of the window becomes Blocks, the one packer chooses among them, and the prompt is a function of the Pack.
"""
