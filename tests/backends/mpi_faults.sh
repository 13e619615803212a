#!/usr/bin/env bash
# Usage: mpi_faults.sh MPIRUN SHARDSIM
# A run on three processes must end, with an error that says where, if one of them dies, stalls or has other input.
set -u
mpirun=$1 shardsim=$2
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# Runs for far longer than this test waits.
cat >"$folder/long.json" <<'JSON'
{"mesh": {"shape": [3], "names": ["dp"]}, "iterations": 20000, "tensors": {"x": {"shape": [3, 2000000], "placements": "S(0)"}},
 "steps": [{"op": "to_local", "in": "x", "out": "own"}, {"op": "all_reduce", "in": "own", "out": "sum"}]}
JSON
sed 's/20000,/1,/' "$folder/long.json" >"$folder/short.json"

# Usage: launch FILE. The last of three processes writes its id and runs FILE, and the others run the long scenario.
launch() {
  # shellcheck disable=SC2016
  timeout 120 "$mpirun" -n 3 bash -c '
    file=long.json
    if ((OMPI_COMM_WORLD_RANK == 2)); then file=$2 && echo $$ >"$1/pid"; fi
    exec "$0" run --backend mpi --timeout 10 "$1/$file"' "$shardsim" "$folder" "$1" &>"$folder/log"
}

# Usage: expect NAME STATUS_PATTERN TEXT, of the run whose status is in $status.
expect() {
  if [[ $status =~ ^($2)$ ]] && grep -q "$3" "$folder/log"; then return; fi
  echo "$1: status $status, and this output:"
  cat "$folder/log"
  exit 1
}

# Usage: signal_a_process SIGNAL. The last process is signalled once it is at work.
signal_a_process() {
  rm -f "$folder/pid"
  launch long.json &
  local job=$! resident=0
  # Its shard and that shard's buffers make it much larger than it is while it starts.
  while ((resident < 70000)) && kill -0 $job 2>/dev/null; do
    sleep 0.2
    [[ -s $folder/pid ]] && resident=$(awk '/VmRSS/ {print $2}' "/proc/$(<"$folder/pid")/status")
  done
  sleep 2
  kill "-$1" "$(<"$folder/pid")"
  wait $job
  status=$?
}

signal_a_process STOP
expect "a stalled process" 3 "waited over 10 s in all_reduce over dp"
# The launcher gives the status of the process that died.
signal_a_process KILL
expect "a dead process" "3|137" "all_reduce over dp"

launch short.json
status=$?
expect "different scenarios" 3 "of process 2 differ"

# The variables of MPICH's launcher, with nothing behind them.
PMI_RANK=0 PMI_SIZE=3 MPI_LOCALNRANKS=3 OMPI_MCA_ess_singleton_isolated=1 \
  "$shardsim" run --backend mpi "$folder/short.json" &>"$folder/log"
status=$?
expect "another MPI's launcher" 3 "PMI_SIZE says that 3 processes were started"
