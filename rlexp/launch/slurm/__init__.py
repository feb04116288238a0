"""Running jobs on SLURM."""
