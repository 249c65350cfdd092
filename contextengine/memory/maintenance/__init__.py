"""Work on memory as a whole: vectors, compaction, export and import."""
