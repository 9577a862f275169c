"""What seqgen is measured against. docs/benchmarks.md gives each peer's settings."""
