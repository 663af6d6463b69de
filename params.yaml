# Edit, then run `snakemake --cores 4 reports/` or `dvc repro`. Paths are relative to this file.
version: 1

model:
  source: timm:resnet18.tv_in1k  # or torchvision:NAME, or package.module:function
  weights: null                  # your own state dict for that architecture
  preprocessing: {}              # the model's own, unless you set resize, crop, mean, std, ...

data:
  calibration: sample            # sample, imagenette, or a folder of photographs
  evaluation: sample             # a folder per class also gives top-1 and top-5
  calibration_images: 256        # at most
  evaluation_images: 2000        # at most
  classes: null                  # a text file of class names, one a line, in output order
  seed: 0                        # which photographs are drawn when there are more

prune:
  min_channels: 2
  variants:                      # any names
    dense: {ratio: 0}
    light: {macs: 0.75}          # keep this share of the work; pareflow picks how. Or {speedup: 1.5}
    half: {ratio: 0.5, repair: none}  # remove this share of every layer's channels, by L1 norm
    tiny: {ratio: 0.9, repair: none}  # these two show speed only: they need retraining to be of use

measure:
  runtimes: [onnxruntime, torch] # the first is the one in metrics.json
  device: auto                   # a GPU where there is one; or cpu, or cuda

latency:
  batch_sizes: [1, 8]            # the first is the one in metrics.json
  threads: null                  # every physical core
  seconds: 2                     # of timed runs, per variant, runtime and batch size
