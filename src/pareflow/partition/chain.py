"""Running the parts of a manifest as one model."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pareflow.errors import PareflowError, did_you_mean
from pareflow.graph.sessions import session_options
from pareflow.partition.manifest import MANIFEST, Manifest
from pareflow.partition.session import Session, Values


class PartitionedModel:
    """Give it `manifest.json`, or the folder that holds it. It runs on the CPU."""

    def __init__(self, manifest: str | os.PathLike[str], *, threads: int | None = None) -> None:
        file = Path(manifest, MANIFEST) if Path(manifest).is_dir() else Path(manifest)
        self.manifest = Manifest.read(file)
        self._sessions = [
            Session(file.parent / part.file, session_options(threads or 0))
            for part in self.manifest.parts
        ]
        self._last_use = {n: i for i, session in enumerate(self._sessions) for n in session.takes}

    def run(self, inputs: Mapping[str, Any]) -> Values:
        """From the model's inputs to its outputs, both by name."""
        known = {*self.manifest.inputs, *self._last_use} - self.manifest.boundary_bytes.keys()
        for name in inputs.keys() - known:
            raise PareflowError(f"The model has no input '{name}'.{did_you_mean(name, known)}")
        values, outputs = dict(inputs), self.manifest.outputs
        for index, session in enumerate(self._sessions):
            values |= session.run(values)
            values = {
                n: v for n, v in values.items() if self._last_use.get(n, 0) > index or n in outputs
            }
        return {name: values[name] for name in outputs}
