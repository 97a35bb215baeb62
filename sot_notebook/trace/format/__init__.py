"""The versioned JSON form of a run. docs/trace-format.md describes it, and how it may change."""
