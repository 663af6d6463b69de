"""A workspace with a tiny model that tells colours apart, and photographs of them."""

import photographs
import torch
from workspaces import Workspace

from pareflow.flow.workspace import create_workspace
from pareflow.images.preprocessing import Preprocessing
from pareflow.images.transforms import preprocess

# Named like one of the workflow's scripts, which must not hide it.
MODEL = """
from torch import nn

def build():
    return nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 6),
    )
"""
PARAMS = """
model:
  source: model:build
  weights: ../weights.pt
  preprocessing: {resize: 18, crop: 16}
data:
  calibration: ../photographs/calibration
  evaluation: ../photographs/evaluation
  classes: classes.txt
  calibration_images: 4
prune:
  min_channels: 2
  variants:
    dense: {ratio: 0}
    half: {ratio: 0.5, repair: none}
quantize:
  {variants: [], method: mse, percentile: 99, tensorrt_version: 8601, target: portable, max_loss: 1}
engine:
  {variants: [], precisions: [fp16, int8], use_sparsity: false, workspace_mib: null, trtexec: null}
paddle: {variants: []}
partition: {variants: [], plans: {}, atol: 1.0e-6, rtol: 1.0e-3}
measure: {runtimes: [onnxruntime, torch], device: cpu}
latency: {batch_sizes: [1], threads: 1, seconds: 0.01}
training: {batch_sizes: []}
report: {}
"""


def train_on_colours(file):
    namespace = {}
    exec(MODEL, namespace)
    torch.manual_seed(0)
    module, small = namespace["build"](), Preprocessing(18, (16, 16))
    pixels = [photographs.pixels(colour, 99) for colour in photographs.COLOURS]
    inputs = torch.stack([torch.from_numpy(preprocess(each, small)) for each in pixels])
    optimiser = torch.optim.Adam(module.parameters(), 0.05)
    for _ in range(100):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(inputs), torch.arange(6)).backward()
        optimiser.step()
    torch.save(module.state_dict(), file)


def build_workspace(folder):
    workspace = Workspace(folder / "my work")
    create_workspace(workspace.root)
    (workspace / "model.py").write_text(MODEL)
    (workspace / "params.yaml").write_text(PARAMS)
    (workspace / "classes.txt").write_text("\n".join(photographs.COLOURS))
    train_on_colours(folder / "weights.pt")
    photographs.write_classes(folder / "photographs/calibration", {"red": 3, "blue": 3}, seed=1)
    # Three of the six classes, and one photograph in the wrong folder: top-1 is 90.
    evaluation = folder / "photographs/evaluation"
    photographs.write_classes(evaluation, {"green": 3, "white": 3, "black": 3})
    photographs.write(evaluation / "green/mislabelled.png", "yellow")
    return workspace
