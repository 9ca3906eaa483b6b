"""Where the pipeline runs: here, on Slurm, in CI."""
