#!/bin/bash
# Trains one seed for each index of the job array, each on one GPU, and requeues itself ahead of
# the time limit.
# Submit it with `cl-lightning` on the PATH, from a folder that all nodes see:
#
#   sbatch --array 1-5 cluster/train.sbatch --config evoprompt_cifar
#
# Options of sbatch replace the lines below. A large batch can be shared by several GPUs:
#
#   sbatch --ntasks-per-node 8 --gres gpu:8 --mem 256G cluster/train.sbatch --config evoprompt_cifar --data.batch_size 512
#
# Each seed writes to runs/EXPERIMENT-seedN.
#SBATCH --job-name=cl-lightning
#SBATCH --array=1-3
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

for argument in "$@"; do
  if [[ $argument == --trainer.default_root_dir* && ${SLURM_ARRAY_TASK_COUNT:-1} -gt 1 ]]; then
    echo "error: all seeds would share --trainer.default_root_dir. Use --experiment NAME." >&2
    exit 2
  fi
done

export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$SLURM_CPUS_PER_TASK}
# Without --kill-on-bad-exit, the other GPUs would wait for a dead rank until NCCL gives up.
exec srun --kill-on-bad-exit --cpus-per-task "$SLURM_CPUS_PER_TASK" cl-lightning fit "$@" \
  --seed_everything "$SLURM_ARRAY_TASK_ID" \
  --trainer.num_nodes "$SLURM_JOB_NUM_NODES" \
  --trainer.devices "$SLURM_NTASKS_PER_NODE"
