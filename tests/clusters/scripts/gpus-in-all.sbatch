#!/bin/bash
#SBATCH -o gpus-in-all.out -t 2 --gpus=4
echo "$SLURM_NNODES $SLURM_TASKS_PER_NODE $SLURM_GPUS_ON_NODE"
srun -l printenv CUDA_VISIBLE_DEVICES | sort
