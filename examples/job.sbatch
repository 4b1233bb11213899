#!/bin/bash
# Runs `weft run` with this script's arguments, as one rank on each node:
#
#   sbatch --nodes 8 --cpus-per-task 64 job.sbatch model.onnx -i x=x.npy -o out --batch 4096
#
#SBATCH --job-name=weft
#SBATCH --ntasks-per-node=1
#SBATCH --time=1:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" weft run "$@"
status=$?

# With --batch, weft has saved its place on the signal, and the same command goes on from there.
if [ $status -eq 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit $status
