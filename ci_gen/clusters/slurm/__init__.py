"""Jobs through sbatch, squeue, sacct and scancel."""
