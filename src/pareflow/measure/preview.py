"""A quick look at what a change to a model did, for use without a workspace."""

import numpy as np
import torch

from pareflow.images.crops import Crops
from pareflow.measure.statistics import Estimate, percentage
from pareflow.models.classifier import Classifier


def preview_agreement(original: Classifier, changed: Classifier, photographs: Crops) -> Estimate:
    same = []
    with torch.inference_mode():
        for batch in map(torch.from_numpy, photographs.batches(16)):
            same.append(original.module(batch).argmax(1) == changed.module(batch).argmax(1))
    return percentage(np.concatenate(same))
