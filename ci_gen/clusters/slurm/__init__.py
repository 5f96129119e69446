"""Runs jobs on Slurm, through sbatch, squeue, sacct, sinfo and scancel."""
