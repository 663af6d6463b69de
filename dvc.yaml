# The one definition of the graph: the Snakefile reads it too.
vars:
  # src/ comes first so that a queued experiment runs its own copy of the code.
  # -P keeps the scripts' names (model, data) from hiding a user's modules.
  - python: env PYTHONPATH="src:$PYTHONPATH" python -P -m pareflow.flow.launch

stages:
  probe:
    desc: Validate params.yaml, and fingerprint the host, the code and the user's files.
    cmd: ${python} workflow/scripts/probe.py
    always_changed: true
    outs:
      - artifacts/probe: {cache: false, persist: true}

  model:
    desc: Load the pretrained model and store it as a checkpoint.
    cmd: ${python} workflow/scripts/model.py
    params: [model]
    deps: [artifacts/probe/model.json]
    outs: [artifacts/model]

  data:
    desc: Draw the calibration and evaluation photographs, and crop them for the model.
    cmd: ${python} workflow/scripts/data.py
    meta: {all_cores: true}
    params: [data]
    deps: [artifacts/probe/data.json, artifacts/model/model.json]
    outs:
      - artifacts/data: {cache: false}  # so that `dvc push` uploads none of the photographs

  original:
    desc: Export the unpruned model, the baseline of every speed-up.
    cmd: ${python} workflow/scripts/original.py
    deps: [artifacts/probe/original.json, artifacts/model]
    outs: [artifacts/original]

  reference:
    desc: Record what the unpruned model predicts.
    cmd: ${python} workflow/scripts/reference.py
    params: [measure]
    deps:
      - artifacts/probe/reference.json
      - artifacts/probe/host.json
      - artifacts/data
      - artifacts/model
      - artifacts/original
    outs: [artifacts/reference]

  search:
    desc: Look for the fastest version within the limit, and keep a few finalists.
    cmd: ${python} workflow/scripts/search.py
    meta:
      # These reach DVC through the probe's file, so params.yaml may leave them out.
      params:
        - search
        - report.max_accuracy_loss
        - report.min_agreement
        - latency.batch
        - latency.threads
        - latency.brief_seconds
        - measure
        - engine.wanted
      switch: search
    deps:
      - artifacts/probe/search.json
      - artifacts/data/calibration
      - artifacts/data/labelled.json
      - artifacts/model
      - artifacts/original
    outs: [artifacts/search]

  search_accuracy:
    desc: Record what each finalist predicts.
    cmd: ${python} workflow/scripts/search_accuracy.py
    meta: {params: [search, measure], switch: search}
    deps:
      - artifacts/probe/search_accuracy.json
      - artifacts/data
      - artifacts/search
    outs: [artifacts/search_accuracy]

  prune:
    foreach: ${prune.variants}
    do:
      desc: Shrink the model, refit it, and fine-tune it if asked.
      cmd: ${python} workflow/scripts/prune.py '${key}'
      meta: {all_cores: true}
      params:
        - prune.min_channels
        - prune.variants.${key}
      deps:
        - artifacts/probe/prune@${key}.json
        - artifacts/model
        - artifacts/data/calibration
      outs:
        - artifacts/prune/${key}

  export:
    foreach: ${prune.variants}
    do:
      desc: Export to ONNX and check the result against PyTorch.
      cmd: ${python} workflow/scripts/export.py '${key}'
      deps:
        - artifacts/probe/export.json
        - artifacts/model/model.json
        - artifacts/original
        - artifacts/prune/${key}/model.json
      outs:
        - artifacts/export/${key}

  calibrate:
    foreach: ${quantize.variants}
    do:
      desc: Find the range of every tensor, and write the calibration cache.
      cmd: ${python} workflow/scripts/calibrate.py '${item}'
      params: [quantize.method, quantize.percentile, quantize.tensorrt_version]
      deps:
        - artifacts/probe/calibrate.json
        - artifacts/data/calibration
        - artifacts/export/${item}
      outs:
        - artifacts/calibrate/${item}

  quantize:
    foreach: ${quantize.variants}
    do:
      desc: Write the graphs that its backends use, under the accuracy guard.
      cmd: ${python} workflow/scripts/quantize.py '${item}'
      meta: {all_cores: true}
      params: [quantize.target, quantize.max_loss]
      deps:
        - artifacts/probe/quantize@${item}.json
        - artifacts/data/calibration
        - artifacts/export/${item}
        - artifacts/calibrate/${item}
      outs:
        - artifacts/quantize/${item}

  engine:
    foreach: ${engine.variants}
    do:
      desc: Build TensorRT engines for this host, and check them against ONNX Runtime.
      cmd: ${python} workflow/scripts/engine.py '${item}'
      meta: {exclusive: true, gpu: true}
      params:
        - engine.precisions
        - engine.use_sparsity
        - engine.workspace_mib
        - engine.trtexec
        - latency.batch_sizes
        - measure
      deps:
        - artifacts/probe/engine.json
        - artifacts/probe/host.json
        - artifacts/export/${item}
        - artifacts/quantize/${item}
      outs:
        - artifacts/engine/${item}

  paddle:
    foreach: ${paddle.variants}
    do:
      desc: Convert for PaddlePaddle, and quantize with PaddleSlim.
      cmd: ${python} workflow/scripts/paddle.py '${item}'
      params: [paddle]
      deps:
        - artifacts/probe/paddle.json
        - artifacts/probe/platform.json
        - artifacts/data/calibration
        - artifacts/export/${item}
      outs:
        - artifacts/paddle/${item}

  partition:
    foreach: ${partition.plans}
    do:
      desc: Split each chosen variant by one plan, and verify the parts.
      cmd: ${python} workflow/scripts/partition.py '${key}'
      params:
        - partition.variants
        - partition.plans.${key}
        - partition.atol
        - partition.rtol
      deps:
        - artifacts/probe/partition@${key}.json
        - artifacts/model/model.json
        - artifacts/data/calibration
        - artifacts/export
      outs:
        - artifacts/partition/${key}

  accuracy:
    foreach: ${prune.variants}
    do:
      desc: Record what the variant predicts in each runtime and precision.
      cmd: ${python} workflow/scripts/accuracy.py '${key}'
      params: [measure]
      deps:
        - artifacts/probe/accuracy@${key}.json
        - artifacts/probe/host.json
        - artifacts/data
        - artifacts/model/model.json
        - artifacts/original
        - artifacts/prune/${key}/model.json
        - artifacts/export/${key}
        - artifacts/quantize/${key}
        - artifacts/engine/${key}
        - artifacts/paddle/${key}
      outs:
        - artifacts/accuracy/${key}

  latency:
    desc: Time all variants, interleaved, with the machine to itself.
    cmd: ${python} workflow/scripts/latency.py
    meta: {exclusive: true}
    params: [latency, measure, prune.variants]
    deps:
      - artifacts/probe/latency.json
      - artifacts/probe/host.json
      - artifacts/model
      - artifacts/original
      - artifacts/prune
      - artifacts/export
      - artifacts/quantize
      - artifacts/engine
      - artifacts/paddle
      - artifacts/search
    outs: [artifacts/latency]

  partition_latency:
    foreach: ${partition.plans}
    do:
      desc: Time each part, beside its whole model.
      cmd: ${python} workflow/scripts/partition_latency.py '${key}'
      meta: {exclusive: true}
      params: [latency, partition.variants]
      deps:
        - artifacts/probe/partition_latency.json
        - artifacts/probe/host.json
        - artifacts/export
        - artifacts/partition/${key}
      outs:
        - artifacts/partition_latency/${key}

  training:
    desc: Time a training step of every variant, with im2col convolutions and native ones.
    cmd: ${python} workflow/scripts/training.py
    meta: {exclusive: true}
    params: [training, prune.variants]
    deps:
      - artifacts/probe/training.json
      - artifacts/probe/host.json
      - artifacts/model
      - artifacts/prune
    outs: [artifacts/training]

  report:
    desc: Choose the model to ship, and write the page, the tables and recommended/.
    cmd: ${python} workflow/scripts/report.py
    params: [model, data, prune, quantize, engine, paddle, partition, measure, latency, training, report]
    meta: {params: [search]}
    deps:
      - artifacts/probe/report.json
      - artifacts/data
      - artifacts/model
      - artifacts/original
      - artifacts/reference
      - artifacts/prune
      - artifacts/export
      - artifacts/quantize
      - artifacts/engine
      - artifacts/paddle
      - artifacts/search
      - artifacts/accuracy
      - artifacts/search_accuracy
      - artifacts/latency
      - artifacts/training
      - artifacts/partition
      - artifacts/partition_latency
    outs: [reports]

  verify:
    desc: Check what DVC restored from its cache against the receipts.
    cmd: ${python} workflow/scripts/verify.py
    always_changed: true
    deps: [reports]

metrics:
  - reports/metrics.json

plots:
  - reports/frontier.csv:
      template: workflow/frontier.json
      title: Accuracy against latency
      x: latency_ms
      y: accuracy
  - reports/finetuning.csv:
      template: workflow/learning_curves.json
      title: Fine-tuning
      x: epoch
      y: loss
