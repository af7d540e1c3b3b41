#!/bin/sh
#SBATCH --job-name=render
# One element of the array. With no --memory, oomshim inherits the job's --mem.
exec oomshim run --grace 20s --status "$1/$SLURM_ARRAY_TASK_ID.json" -- ./render "$SLURM_ARRAY_TASK_ID"
