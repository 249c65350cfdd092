"""Packs the parts of a repository that a task needs.

`walking` finds the files, `chunking` cuts them up, `index` remembers their terms, `ranking` scores them for a task,
and `selection` has the packer choose. Nothing here writes inside a repository.
"""
