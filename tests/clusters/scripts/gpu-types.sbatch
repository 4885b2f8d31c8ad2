#!/bin/bash
#SBATCH -o /dev/null -t 5
for option in --gres=gpu:a100:1 --gres=gpu:v100:1 --gpus=a100:2 --gpus-per-node=v100:2; do
    # shellcheck disable=SC2016
    sbatch -Q -W -t 2 -a 1-2 -o "%a$option" "$option" \
        --wrap 'sinfo -h -p fast -n "$SLURMD_NODENAME" -o %G' &
done
wait
