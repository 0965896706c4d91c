#!/usr/bin/env bash
# Usage: sbatch [SLURM_OPTION...] launch/baton.sbatch COMMAND...
# Runs `baton COMMAND...` on the job's tasks. Five minutes before the time limit it writes a
# checkpoint and requeues the job. baton must be on PATH; $BATON_LAUNCHER overrides the choice of
# srun or mpirun.
#   launch/run sbatch --nodes 2 --ntasks-per-node 8 --gpus-per-node 8 --cpus-per-task 8 \
#     --time 4:00:00 launch/baton.sbatch train configs/gpt2-qa1.yaml --out runs/qa1
#SBATCH --job-name=baton
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@300

# Slurm runs a copy of this file, so it can't share code with the other scripts.
if [[ -z ${SLURM_JOB_ID-} || $# == 0 ]]; then
  sed -n '2,/^#SBATCH/s/^# //p' "$0" >&2
  exit 2
fi

if [[ ${SLURM_GPUS_PER_TASK-} ]]; then
  echo "warning: --gpus-per-task hides the ranks' GPUs from each other, which can make NCCL's" \
    "peer access fail. Request them with --gpus-per-node." >&2
fi

# srun is better where it can start MPI: on scancel or pre-emption its tasks get SIGTERM with
# Slurm's grace time, which mpirun cuts to a second.
if [[ ${BATON_LAUNCHER-} ]]; then
  read -ra launcher <<<"$BATON_LAUNCHER"
elif timeout -k 5 60 srun --mpi=pmix --nodes 1 --ntasks 1 true 2>/dev/null; then
  launcher=(srun --mpi=pmix --kill-on-bad-exit)
  # Some versions of srun don't inherit sbatch's --cpus-per-task. Passing one that the job didn't
  # request would confine a rank to it under --exclusive, and conflict with --cpus-per-gpu.
  if [[ ${SLURM_CPUS_PER_TASK-} ]]; then launcher+=(--cpus-per-task "$SLURM_CPUS_PER_TASK"); fi
else
  launcher=(mpirun --bind-to none)
fi

time_limit_signal_time=''
"${launcher[@]}" baton "$@" &
launcher_pid=$!
trap 'time_limit_signal_time=$SECONDS; kill -USR1 $launcher_pid' USR1
trap 'kill -USR1 $launcher_pid' TERM
while kill -0 "$launcher_pid" 2>/dev/null; do wait "$launcher_pid"; done
wait "$launcher_pid"
status=$?
if ((status == 128 + 9)); then status=76; fi  # A rank was killed.

# Requeue only after the time limit's signal, not after a stop file, --max-time, a usage error or a
# lost rank. Commands without a SIGUSR1 handler, such as eval, are killed by it, and also resume.
if [[ $time_limit_signal_time && ($status == 75 || $status == $((128 + $(kill -l USR1)))) ]]; then
  if ((time_limit_signal_time < 10)); then
    echo "Not requeueing: --time must be longer than --signal's 300 seconds." >&2
  elif [[ ${SLURM_ARRAY_JOB_ID-} ]]; then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID-}"
  else
    scontrol requeue "$SLURM_JOB_ID"
  fi
fi
exit "$status"
