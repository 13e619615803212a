#!/usr/bin/env bash
# Usage: gpu_check.sh [LOG_FOLDER [STAGE...]]
# Checks the CUDA backend on a real GPU, in under 8 minutes, and leaves LOG_FOLDER/gpu-check-logs.tar.gz. It builds and
# installs nothing, and runs from a checkout or from the folder that tools/package.sh writes.
# Exit status: 0 passed, 1 a stage failed, 2 a binary or a library is missing or the usage is wrong, 3 no GPU.
set -uo pipefail

# Each stage is sure of its seconds, and may also use those that the others have left.
all_stages=(suite scenarios timing nccl stall split order split_ops sanitizer)
declare -A share=([suite]=70 [scenarios]=20 [timing]=45 [nccl]=30 [stall]=35 [split]=55 [order]=90 [split_ops]=50
  [sanitizer]=40)
total_seconds=465

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
if [[ ! -f $here/../CMakeLists.txt || $here != */tools ]]; then
  root=$here binaries=bin destination=$PWD remedy="copy the whole folder"
else
  root=${here%/*} binaries=build destination=$root/build/gpu_check
  remedy="build it where CUDA and NCCL are installed: tools/build.sh build all"
fi
if [[ ${1:-} == -* ]]; then
  sed -n '2,5s/^# //p' "${BASH_SOURCE[0]}" >&2
  exit 2
fi
if [[ ${1:-} && ${share[$1]:-} ]]; then
  echo "the folder for the logs comes before the stages, as in: ${0##*/} . $*" >&2
  exit 2
fi
destination=$(realpath -m "${1:-$destination}")
stages=("${@:2}")
((${#stages[@]})) || stages=("${all_stages[@]}")
reserved=0
for stage in "${stages[@]}"; do
  if [[ -z $stage || -z ${share[$stage]:-} ]]; then
    echo "unknown stage \"$stage\"; the stages are: ${all_stages[*]}" >&2
    exit 2
  fi
  ((reserved += share[$stage]))
done

archive=$destination/gpu-check-logs.tar.gz
if ! { mkdir -p "$destination" && [[ -w $destination && (-w $archive || ! -e $archive) ]]; }; then
  echo "$archive cannot be written: name another LOG_FOLDER" >&2
  exit 2
fi
if ! scratch=$(mktemp -d); then
  echo "there is nowhere for temporary files: set TMPDIR to a folder that can be written" >&2
  exit 2
fi
scratch=$(realpath "$scratch")
# The loader's folders may be named from the current one, which is about to change.
IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
for i in "${!folders[@]}"; do [[ ${folders[i]} == [/$]* ]] || folders[i]=$PWD/${folders[i]}; done
LD_LIBRARY_PATH=$(IFS=: && echo "${folders[*]}")
cd "$root" || exit 2
logs=$scratch/gpu-check-logs running=
mkdir "$logs" "$scratch/libraries"

say() {
  echo "$*" >>"$logs/summary.log"
  echo "$*"
}

leave_logs() {
  if [[ $running ]]; then kill "$running" && wait "$running"; fi
  if tar --create --gzip --directory "$scratch" gpu-check-logs >"$archive"; then
    rm -rf "$scratch"
    echo "the logs are in $archive"
  else
    echo "the logs could not be archived, and are in $logs"
  fi
}
trap leave_logs EXIT
trap 'say "INTERRUPTED"; exit 1' HUP INT TERM

for file in "$binaries"/{shardsim,libshardsim_cuda.so,shardsim_{backend_tests,gpu_timing,gpu_order}} \
  tools/gpu_{libraries.sh,stages.sh,timing.py} scenarios; do
  [[ -e $file ]] && continue
  say "NOT RUN: $file is missing; $remedy"
  exit 2
done

# Whatever started this script, its stages are jobs of their own.
unset RANK WORLD_SIZE "${!LOCAL_@}" "${!OMPI_@}" "${!PMI_@}" "${!MPI_LOCAL@}" "${!SLURM_STEP_@}"
{ uname -a && timeout 5 nvidia-smi; } &>"$logs/machine.log"

# shellcheck source=tools/gpu_libraries.sh
source tools/gpu_libraries.sh || exit 2
provide_libraries "$binaries" "$scratch/libraries" || exit 2
loaded_libraries "$binaries" &>"$logs/libraries.log"

status=$(cuda_status "$binaries")
say "$status"
if [[ $status == *unavailable*'no GPU: '* ]]; then
  say "NOT RUN: there is no GPU that the CUDA backend can use"
  exit 3
elif [[ $status != 'cuda  available'* ]]; then
  say "NOT RUN: the CUDA backend cannot be loaded"
  exit 2
fi

PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
failed=() skipped=()
for stage in "${stages[@]}"; do
  ((reserved -= share[$stage]))
  if [[ $stage == sanitizer ]] && ! command -v compute-sanitizer >/dev/null; then
    say "NOT RUN  $stage: there is no compute-sanitizer"
    skipped+=("$stage")
    continue
  fi
  start=$SECONDS limit=$((total_seconds - reserved - SECONDS))
  ((limit > 0)) || limit=1
  # In the background, so that a signal need not wait for it.
  timeout --kill-after=2 "$limit" bash tools/gpu_stages.sh "$stage" "$binaries" "$logs" &>"$logs/$stage.log" </dev/null &
  running=$!
  wait "$running"
  code=$? running=
  if ((code == 0)); then
    say "PASS  $stage  ($((SECONDS - start)) s)"
  else
    cause="exit status $code"
    ((SECONDS - start < limit)) || cause="out of time"
    say "FAIL  $stage  ($cause, after $((SECONDS - start)) of $limit s)"
    failed+=("$stage")
  fi
  if [[ $code != 0 || $stage == timing || $stage == order ]]; then tail -n 20 "$logs/$stage.log"; fi
done

say "failed: ${failed[*]:-none}; not run: ${skipped[*]:-none}"
((${#failed[@]} == 0))
