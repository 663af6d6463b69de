# snakemake --profile profiles/slurm reports/
executor: slurm
jobs: 8
cores: 8              # at most, for pruning, which takes all that it is given
latency-wait: 60      # seconds for a shared file system to show a new file
default-resources:
  runtime: 240        # minutes
  mem_mb: 12000
config:
  # Empty is Slurm's default. `node` is the one to measure on. `gpus` is 1 or 0; `auto` is 1 if the
  # partition has any.
  - "slurm={partition: '', account: '', node: '', gpus: auto}"
