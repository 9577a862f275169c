"""Measure seqgen's speed beside a peer's, in one run: `python -m benchmarks NAME`."""

import stages  # noqa: F401  # configures this process as a stage's is, for both sides
