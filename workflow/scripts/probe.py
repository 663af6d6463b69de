"""Validate params.yaml, and fingerprint the host, the code and the user's files."""

from pareflow.flow.upkeep import run_probe

run_probe()
