"""The versioned JSON form of a run. docs/reference/trace-format.md says how it may change."""
