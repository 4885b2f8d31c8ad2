#!/bin/bash
#SBATCH --job-name=squares
#SBATCH --array=1-4
#SBATCH --cpus-per-task=1
#SBATCH --mem=100M
#SBATCH --time=00:05:00
#SBATCH --output=%x-%a.out

srun echo "$SLURM_ARRAY_TASK_ID squared is $((SLURM_ARRAY_TASK_ID ** 2))"
