#!/bin/bash
#SBATCH -J sbcast -o sbcast.out -t 2
#SBATCH -N 2
echo data > payload; sbcast -f payload $PWD/bcast.$SLURM_JOB_ID; echo "sbcast rc=$?"
