#!/usr/bin/env bash
# Usage: gpu_stages.sh STAGE BINARIES LOG_FOLDER
# Runs one stage of gpu_check.sh, from the folder that holds scenarios/ and tools/.
set -euo pipefail
stage=$1 binaries=$2 logs=$3
export SHARDSIM_SOURCE_DIR=$PWD SHARDSIM_TEST_BACKEND=cuda

# A message is many times what NCCL and the sockets can buffer.
matrix_side=16384 message_bytes=$((64 << 20)) hang_seconds=3 stall_seconds=15
# For a rehearsal on the double, which computes on the host.
if [[ ${SHARDSIM_CHECK_SMALL:-} ]]; then matrix_side=20 message_bytes=4096 hang_seconds=0.5 stall_seconds=4; fi

# Processes that NCCL takes for different hosts can share a GPU. They talk through sockets on the loopback.
share_one_gpu() {
  export NCCL_SOCKET_IFNAME=lo NCCL_NET=Socket NCCL_RAS_ENABLE=0 NCCL_MNNVL_ENABLE=0 NCCL_NVLS_ENABLE=0 \
    NCCL_DEBUG=INFO NCCL_DEBUG_FILE=$logs/$stage.nccl.%p.log MASTER_ADDR=127.0.0.1 SHARDSIM_PORT=${SHARDSIM_PORT:-29517}
}

# Usage: in_processes COUNT ENDING COMMAND...
# The first ENDING processes must succeed. The others must still be running after that, and are killed.
in_processes() {
  local count=$1 ending=$2 rank processes=() status=0
  shift 2
  share_one_gpu
  for ((rank = 0; rank < count; ++rank)); do
    RANK=$rank LOCAL_RANK=$rank WORLD_SIZE=$count LOCAL_WORLD_SIZE=$count NCCL_HOSTID=shardsim-$rank "$@" &
    processes+=($!)
  done
  for ((rank = 0; rank < ending; ++rank)); do wait "${processes[rank]}" || status=$?; done
  for ((rank = ending; rank < count; ++rank)); do
    kill -KILL "${processes[rank]}" || status=1
    wait "${processes[rank]}" 2>/dev/null || true
  done
  ((status == 0)) || return "$status"
  nccl_logged 'via NET/Socket' "connection between the processes"
}

# Usage: nccl_logged TEXT WHAT
nccl_logged() {
  grep --quiet "$1" "$logs/$stage".nccl.*.log && return
  echo "NCCL's log shows no $2"
  return 1
}

stage_suite() {
  "$binaries/shardsim_backend_tests" --durations yes
}

stage_scenarios() {
  "$binaries/shardsim" run --backend cuda scenarios
}

stage_timing() {
  if python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    python3 tools/gpu_timing.py --program "$binaries/shardsim_gpu_timing" --side "$matrix_side"
  else
    echo "There is no Python 3.10 or later, so these seconds are not compared with PyTorch's."
    local gpus=${CUDA_VISIBLE_DEVICES:-0}
    CUDA_VISIBLE_DEVICES=${gpus%%,*} "$binaries/shardsim_gpu_timing" cuda "$matrix_side"
  fi
}

stage_nccl() {
  in_processes 2 2 "$binaries/shardsim" run --backend cuda --timeout 30 \
    scenarios/{llama_block,pipeline,ring_attention,expert_parallel,fsdp2_tensor_parallel}.json
}

stage_stall() {
  SHARDSIM_TEST_TIMEOUT=$stall_seconds in_processes 4 3 "$binaries/shardsim_backend_tests" '[stall]'
  nccl_logged ncclCommSplit "split communicator"
  grep --quiet "the stalled all-reduce failed: it did not end within" "$logs/stall.log" && return
  echo "no process reached its time-out"
  return 1
}

stage_split() {
  SHARDSIM_TEST_TIMEOUT=30 in_processes 4 4 "$binaries/shardsim_backend_tests" --durations yes '[collectives],[scenarios]'
  nccl_logged ncclCommSplit "split communicator"
}

stage_order() {
  share_one_gpu
  "$binaries/shardsim_gpu_order" "$message_bytes" "$hang_seconds"
}

# Processes take turns on a shared GPU, so every collective waits for a turn, and all dtypes would take minutes.
stage_split_ops() {
  SHARDSIM_TEST_TIMEOUT=30 SHARDSIM_TEST_DTYPES_PER_OP=${SHARDSIM_TEST_DTYPES_PER_OP:-2} \
    in_processes 4 4 "$binaries/shardsim_backend_tests" --durations yes '[ops]'
}

# Without API errors: NCCL and cuBLAS probe with calls that they expect to fail, and the backend checks its own.
stage_sanitizer() {
  compute-sanitizer --tool memcheck --report-api-errors no --error-exitcode 1 \
    "$binaries/shardsim" run --backend cuda scenarios/{llama_block,data_parallel,ring_attention,hsdp}.json
}

"stage_$stage"
