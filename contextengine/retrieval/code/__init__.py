"""Code packing: chooses the parts of a repository that a task needs.

`retrieval/files` finds the files and cuts them up, `index` remembers their terms, `rank` scores them for a task, and
`pack` has the packer choose. Nothing here writes inside a repository.
"""
