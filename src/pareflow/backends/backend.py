"""What each runtime's `backend.py` provides, under the name `BACKEND`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import ClassVar

from pareflow.backends.runner import Runner
from pareflow.errors import UnavailableError
from pareflow.models.artifact import Artifact
from pareflow.sections import Device


class Backend(ABC):
    name: ClassVar[str]

    @abstractmethod
    def describe(self, device: Device) -> str:
        """Its version and where it runs. Raises an error that says what to do if it cannot."""

    @abstractmethod
    def open(self, model: Artifact, *, threads: int, device: Device) -> Runner:
        """To measure it. The runner may change the settings of the calling thread."""

    def serve(self, model: Artifact, *, threads: int, device: Device) -> Runner:
        """For a user's program, whose threads must stay as they are."""
        return self.open(model, threads=threads, device=device)

    def takes(self, model: Artifact) -> bool:
        return model.runtime == self.name

    def precisions(self, model: Artifact, device: Device) -> list[str]:
        """Those in which this host runs it. Raises `UnavailableError` if there is none."""
        return [model.precision]

    def build(self, model: Artifact, device: Device) -> list[Artifact]:
        """`model` as this runtime runs it here, in each precision; nothing if it is another's."""
        if not self.takes(model):
            return []
        try:
            precisions = self.precisions(model, device) if model.exists else [model.precision]
        except UnavailableError as reason:
            return [model.absent(self.name, model.precision, reason, "skipped")]
        return [replace(model, runtime=self.name, precision=each) for each in precisions]
