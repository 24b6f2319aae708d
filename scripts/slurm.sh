#!/usr/bin/env bash
# Run a command beside a one-node Slurm on loopback, and stop that Slurm afterwards:
#
#     apt-get install --no-install-recommends slurm-wlm munge
#     scripts/slurm.sh pytest tests/test_slurm.py
#
# The daemons run as you, with a key, a socket and state of their own in a temporary folder. No other Slurm is touched.
set -euo pipefail
PATH=$PATH:/usr/sbin
for program in munged mungekey slurmctld slurmd sbatch; do
  command -v "$program" > /dev/null || { echo "$program is missing: install slurm-wlm and munge." >&2; exit 1; }
done

state=$(mktemp -d)
daemons=()
stop() {
  timeout 10 scancel --user "$(id -un)" 2> /dev/null || true
  for _ in {1..20}; do [ -z "$(timeout 2 squeue --noheader 2> /dev/null)" ] && break; sleep 1; done
  kill "${daemons[@]}" 2> /dev/null || true
  wait
  rm -rf "$state"
}
export SLURM_CONF=$state/slurm.conf STRATIFY_SLURM_TESTS=1
trap stop EXIT

port=${SLURM_TEST_PORT:-16817}
# The node claims more cores and memory than it may have, so that any machine takes the default job.
cat > "$SLURM_CONF" << CONF
ClusterName=stratify
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=32000
PartitionName=test Nodes=localhost Default=YES State=UP
CONF

mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
  --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" &> "$state/munged.log" &
daemons+=($!)
for _ in {1..50}; do [ -S "$state/munge.socket" ] && break; sleep 0.1; done
slurmctld -D &> "$state/slurmctld.log" &
daemons+=($!)
slurmd -D -N localhost &> "$state/slurmd.log" &
daemons+=($!)

for _ in {1..30}; do
  if [ "$(sinfo --noheader --format %t 2> /dev/null)" = idle ]; then
    "$@"
    exit
  fi
  sleep 1
done
echo "Slurm did not start." >&2
tail "$state"/*.log >&2
exit 1
