"""Running a plan's jobs: in this process, in workers or on Slurm; and following them from outside."""
