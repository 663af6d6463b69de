"""What outputs mean. A model's card names its task."""

from pareflow.tasks.classification import Classification
from pareflow.tasks.task import Task

TASKS: dict[str, Task] = {"classification": Classification()}
