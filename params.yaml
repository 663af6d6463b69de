# Edit, then run `snakemake --cores 4 reports/` or `dvc repro`. Paths are relative to this file.
version: 1

model:
  source: timm:resnet18.tv_in1k  # or torchvision:NAME, package.module:function, or a model file
  weights: null                  # your own state dict for that architecture
  trust: false                   # true lets a fastai file, which is a pickle, run its code
  preprocessing: {}              # the model's own, unless you set resize, crop, mean, std, ...

data:
  calibration: sample            # sample, imagenette, or a folder of photographs
  evaluation: sample             # a folder per class also gives top-1 and top-5
  calibration_images: 256        # at most
  evaluation_images: 2000        # at most
  classes: null                  # a text file of class names, one a line, in output order
  seed: 0                        # which photographs are drawn when there are more

search:                          # pareflow finds the fastest model within report.max_accuracy_loss
  minutes: 0                     # 0 turns it off; give it 15, and real photographs
  half_precision: true           # the levers that it may use: bf16 and fp16,
  int8: true
  resize: true                   # a smaller input,
  prune: true
  distil: true                   # and training what it has shrunk

prune:
  min_channels: 2
  variants:                      # any names
    dense: {ratio: 0}
    light: {macs: 0.75}          # keep this share of the work; pareflow picks how. Or {speedup: 1.5}
    # small: {macs: 0.25, size: auto, finetune: {minutes: 6}}  # with a smaller input, then distilled
    half: {ratio: 0.5, repair: none}  # remove this share of every layer's channels, by L1 norm
    tiny: {ratio: 0.9, repair: none}  # these two show speed only: they need retraining to be of use

quantize:
  variants: [dense, light]       # [] turns this step off
  backends: null                 # those that `measure` and `engine` use
  method: mse                    # how ranges are chosen; or minmax, percentile, entropy
  percentile: 99.999             # for that method
  tensorrt_version: 8601         # in the header of calibration.cache
  target: portable               # right on every CPU; vnni is a little finer, and wrong without VNNI
  max_loss: 1                    # points of top-1; sensitive layers stay in float to keep within it

engine:                          # TensorRT, for this host; skipped where there is no GPU
  variants: [dense, light]       # [] turns this step off
  precisions: [fp32, fp16, int8]
  use_sparsity: false
  workspace_mib: null            # all of the GPU's memory
  trtexec: null                  # a path, to build through that program

paddle:                          # PaddleSlim; its first run installs 0.9 GB into ~/.cache/pareflow
  variants: [dense]              # [] turns this step off
  algo: abs_max                  # or avg, hist, mse, KL
  hist_percent: null             # for hist: 0.9999
  round_type: round
  is_full_quantize: false        # true also runs sums, pools and the head in int8
  bias_correction: false
  onnx_format: true              # false keeps the file at full size
  batch_size: 8
  batch_nums: 4
  max_loss: 5                    # points of top-1; beyond it the row has failed

partition:
  variants: [dense, light]       # each is split by every plan; [] turns this step off
  plans:                         # any names
    balanced: partitions/balanced.yaml
    stages: {file: partitions/resnet_stages.yaml, only_for: "*:resnet[0-9]*"}
  atol: 1.0e-6                   # differences above this are counted
  rtol: 1.0e-3                   # with the optimiser on, one above this share of a tensor fails

measure:
  runtimes: [onnxruntime, openvino, torch]
  device: auto                   # a GPU where there is one; or cpu, or cuda

latency:
  batch_sizes: [1, 8]            # the report decides by the first
  threads: null                  # every physical core
  seconds: 2                     # of timed runs, per variant, runtime and batch size

training:                        # what one SGD step costs, with convolution as a matrix product
  batch_sizes: [1, 5, 10, 100]   # [] turns this step off
  profiles: 5
  runs: 100                      # per profile
  warmups: 20
  max_seconds: 5                 # per case, which then makes fewer runs; null lifts the cap
  quantize: false                # also time int8 layers, and save int8 checkpoints
  native: true                   # also time PyTorch's own Conv2d
  image_size: null               # the model's own: 224×224 here
  classes: null                  # labels are drawn from this many: here 0–999
  learning_rate: 0.01
  momentum: 0.9
  seed: 0
  mixed_precision: false         # bfloat16 autocast
  cuda_graphs: false             # on a GPU
  threads: null
  device: auto

report:                          # it recommends the fastest model within these
  max_accuracy_loss: 1           # points of top-1
  min_agreement: 95              # percent; used only without labels
  ship: proven                   # by its bound; or estimated, by its best estimate; or a model's name
