"""Runs a plan as Slurm jobs, through submitit. Jobs publish to the store themselves, and outlive a lost login."""
