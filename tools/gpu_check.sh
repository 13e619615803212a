#!/usr/bin/env bash
# Usage: tools/gpu_check.sh [LOG_FOLDER]
# Checks the CUDA backend on a real GPU, from the binaries in build/. It builds and installs nothing, and the stages'
# limits add up to less than 8 minutes. Exit status: 0 passed, 1 a stage failed, 2 a binary is missing, 3 no GPU.
set -uo pipefail
logs=$(realpath -m "${1:-$(dirname "${BASH_SOURCE[0]}")/../build/gpu_check}")
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit 2

for file in shardsim libshardsim_cuda.so shardsim_backend_tests shardsim_gpu_timing; do
  if [[ ! -f build/$file ]]; then
    echo "build/$file is missing; build it where CUDA and NCCL are installed: tools/build.sh build all" >&2
    exit 2
  fi
done

# Whatever started this script, its stages are jobs of their own.
unset WORLD_SIZE OMPI_COMM_WORLD_SIZE
export SHARDSIM_SOURCE_DIR=$PWD SHARDSIM_TEST_BACKEND=cuda

backends=$(timeout 20 build/shardsim backends) || exit 2
status=$(grep '^cuda ' <<<"$backends")
echo "$status"
if [[ $status == *unavailable* ]]; then
  echo "NOT RUN: there is no GPU that the CUDA backend can use"
  exit 3
fi

mkdir -p "$logs" || exit 2
failed=() skipped=()

# Usage: stage NAME SECONDS COMMAND...
stage() {
  local name=$1 limit=$2 start=$SECONDS
  shift 2
  if timeout --kill-after=2 "$limit" "$@" >"$logs/$name.log" 2>&1; then
    echo "PASS  $name  ($((SECONDS - start)) s)"
  else
    echo "FAIL  $name  (exit status $?, after $((SECONDS - start)) of $limit s)"
    tail -n 20 "$logs/$name.log"
    failed+=("$name")
  fi
}

# Usage: stage_needing TOOL NAME SECONDS ARGUMENT...
stage_needing() {
  local tool=$1 name=$2 limit=$3
  shift 3
  if command -v "$tool" >/dev/null; then
    stage "$name" "$limit" "$tool" "$@"
  else
    echo "NOT RUN  $name: there is no $tool"
    skipped+=("$name")
    return 1
  fi
}

# NCCL refuses two ranks on one GPU of one host. With a host id each, they talk through sockets on the loopback.
two_processes() {
  local rank peers=() status=0
  for rank in 0 1; do
    RANK=$rank WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 SHARDSIM_PORT=${SHARDSIM_PORT:-29517} \
      NCCL_HOSTID=shardsim-$rank NCCL_SOCKET_IFNAME=lo NCCL_NET=Socket NCCL_RAS_ENABLE=0 \
      NCCL_DEBUG=INFO NCCL_DEBUG_FILE=$1/nccl_$rank.log \
      build/shardsim run --backend cuda --timeout 30 \
      scenarios/{llama_block,pipeline,ring_attention,expert_parallel,fsdp2_tensor_parallel}.json &
    peers+=($!)
  done
  for rank in 0 1; do wait "${peers[rank]}" || status=$?; done
  if ((status == 0)) && ! grep -m 1 'via NET/Socket' "$1/nccl_0.log"; then
    echo "NCCL's log shows no connection between the processes"
    return 1
  fi
  return "$status"
}
export -f two_processes

PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
stage suite 130 build/shardsim_backend_tests
stage scenarios 45 build/shardsim run --backend cuda scenarios
# Without API errors: NCCL and cuBLAS probe with calls that they expect to fail, and the backend checks its own.
stage_needing compute-sanitizer sanitizer 110 --tool memcheck --report-api-errors no --error-exitcode 1 \
  build/shardsim run --backend cuda scenarios/{llama_block,data_parallel,ring_attention,hsdp}.json
# shellcheck disable=SC2016
stage nccl 75 bash -c 'two_processes "$1"' - "$logs"
stage_needing python3 timing 85 tools/gpu_timing.py && cat "$logs/timing.log"

echo "failed: ${failed[*]:-none}; not run: ${skipped[*]:-none}; logs are in $logs"
((${#failed[@]} == 0))
