"""Check what DVC restored from its cache against the receipts."""

from pareflow.flow.upkeep import run_verify

run_verify()
