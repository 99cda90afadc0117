#!/usr/bin/env bash
# Starts or stops a Slurm of one node on loopback, without accounting, and with all its files in one folder. Needs root.
#   slurm.sh start FOLDER PORT PORT; export SLURM_CONF=FOLDER/slurm.conf
#   slurm.sh stop FOLDER
set -euo pipefail
folder=$2
export SLURM_CONF=$folder/slurm.conf PATH=$PATH:/usr/sbin

if [ "$1" = stop ]; then
    timeout 5 scancel --me || true
    for daemon in slurmd slurmctld munged; do
        kill "$(cat "$folder/$daemon.pid")" || true
    done
    exit
fi

mkdir -p "$folder/state" "$folder/spool"
(umask 077 && head -c 128 /dev/urandom > "$folder/munge.key")
# The node's GPU is only a name, so that jobs which ask for one can be queued.
echo "Name=gpu File=/dev/zero" > "$folder/gres.conf"
cat > "$SLURM_CONF" << END
ClusterName=tests
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$3
SlurmdPort=$4
SlurmUser=root
# A requeued job waits for its credential to expire.
AuthInfo=socket=$folder/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
NodeName=node NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=3 Gres=gpu:1
PartitionName=main Nodes=node Default=YES
END

munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" --pid-file="$folder/munged.pid" \
    --log-file="$folder/munged.log" --seed-file="$folder/munged.seed"
slurmctld
slurmd -N node
for _ in $(seq 150); do
    [ "$(sinfo --noheader --format=%T)" = idle ] && exit
    sleep 0.2
done
tail "$folder"/*.log >&2
exit 1
