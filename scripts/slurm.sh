#!/bin/bash
# Run `asr train` or `asr run` on every GPU of a Slurm allocation, across time limits:
#
#   sbatch --nodes=4 --gpus-per-node=8 --cpus-per-task=96 --time=24:00:00 \
#       scripts/slurm.sh run librispeech exp=/shared/exp/librispeech
#
# Submit it with the virtual environment activated. Every node must see the experiment's folder.
#
#SBATCH --job-name=asr
#SBATCH --ntasks-per-node=1
#SBATCH --requeue
#SBATCH --signal=B:USR1@300
#SBATCH --open-mode=append
set -u

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
port=$((20000 + SLURM_JOB_ID % 10000))
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # some releases of srun do not inherit it

# On SIGTERM, training saves and stops. Slurm sends that itself when it pre-empts or cancels a job,
# and requeues a pre-empted one. Five minutes before the time limit, it only warns this script.
out_of_time=false
trap 'out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1
trap : TERM

# shellcheck disable=SC2016 # each node expands its own number
srun --kill-on-bad-exit bash -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$SLURM_GPUS_ON_NODE" \
    --master-addr "$first_node" --master-port "$port" -m asr "$@" &
step=$!

while kill -0 "$step" 2>/dev/null; do wait "$step"; done # a trap interrupts `wait`
wait "$step"
status=$?
if $out_of_time && ((status)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
