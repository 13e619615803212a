#!/usr/bin/env bash
# Runs build/dist/gpu-check in a bare root: with the real libraries as far as the search for a GPU, and then to its end
# on the double.
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
package=$checkout/build/dist/gpu-check
if [[ ! -d $package && ! -f $checkout/build/libshardsim_cuda.so ]]; then
  echo "NOT RUN: the CUDA backend is not built here"
  exit 0
fi
"$checkout/tools/setup.sh" iproute2:ip
for target in shardsim_cuda_double shardsim_gpu_order_double; do "$checkout/tools/build.sh" build "$target"; done
"$checkout/tests/packages/runpaths.sh" "$package"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
root=$scratch/root output=$scratch/output inside='/opt/a folder'
"$checkout/tests/packages/bare_root.sh" make "$root"
mkdir "$root/opt"
cp -r "$package" "$root$inside"

# Usage: in_root [NAME=VALUE...] COMMAND... It has a loopback of its own, on which every port is free.
in_root() {
  # shellcheck disable=SC2016
  unshare --map-root-user --net bash -ec 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up; exec "$@"' - \
    "$checkout/tests/packages/bare_root.sh" run "$root" "$@"
}

# Usage: expect STATUS COMMAND...
expect() {
  local status=0
  "${@:2}" &>"$output" || status=$?
  ((status == $1)) || fail "exit status $status, not $1, from: ${*:2}"
}
fail() {
  cat "$output"
  echo "FAILED: $1"
  exit 1
}
said() { for text in "$@"; do grep -qF -- "$text" "$output" || fail "it did not say \"$text\""; done; }
never_said() { if grep -qF -- "$1" "$output"; then fail "it said \"$1\""; fi; }

# Usage: check STATUS [NAME=VALUE...] [-- STAGE...]. However it ends, it leaves one archive and nothing else.
check() {
  local status=$1 settings=()
  shift
  while (($#)) && [[ $1 != -- ]]; do settings+=("$1") && shift; done
  rm -rf "$root/logs" "$scratch/gpu-check-logs"
  expect "$status" in_root "${settings[@]}" "$inside/gpu_check.sh" /logs "${@:2}"
  [[ $(ls "$root/logs") == gpu-check-logs.tar.gz ]] || fail "it did not leave one archive"
  tar --extract --file "$root/logs/gpu-check-logs.tar.gz" --directory "$scratch"
  [[ -s $scratch/gpu-check-logs/summary.log ]] || fail "the archive has no summary"
}

# Usage: place FOLDER LIBRARY...
place() {
  mkdir -p "$root$1"
  for name in "${@:2}"; do
    find "$root" -name "$name" -delete
    ln "$scratch/$name" "$root$1"
  done
}

echo "-- missing libraries"
nccl=libnccl.so.2
mapfile -t blas < <(ldd "$checkout/build/libshardsim_cuda.so" | awk '/libcublas/ {print $1}')
while read -r name path; do
  ln -L "$path" "$scratch/$name" 2>/dev/null || cp "$path" "$scratch/$name"
done < <(ldd "$checkout/build/libshardsim_cuda.so" | awk '/libcublas|libnccl/ {print $1, $3}')
check 2
said "the library $nccl is missing" "the library ${blas[0]} is missing"
never_said "no GPU"
place /usr/lib "${blas[@]}"
check 2
said "the library $nccl is missing"
never_said cublas
expect 0 in_root "$inside/bin/shardsim" backends
said "the library $nccl is missing"
expect 3 in_root "$inside/bin/shardsim" run --backend cuda "$inside/scenarios"
said "the library $nccl is missing"
never_said "no GPU"

echo "-- libraries in each kind of place"
# Usage: check_found NCCL_FOLDER BLAS_FOLDER [NAME=VALUE...]
check_found() {
  place "$1" "$nccl"
  place "$2" "${blas[@]}"
  check 3 "${@:3}"
  said "no GPU: no NVIDIA driver is installed"
}
check_found /usr/lib /usr/lib
check_found /here /there LD_LIBRARY_PATH=/here:/there
never_said using
check_found /tmp/here /there LD_LIBRARY_PATH=here:/there
never_said using
check_found /usr/local/cuda-13.0/lib64 /usr/local/cuda-13.0/targets/x86_64-linux/lib
check_found /envs/ml/lib /envs/ml/lib CONDA_PREFIX=/envs/ml
for packages in /usr/local/lib/python3.12/dist-packages "/srv/an app/.venv/lib/python3.10/site-packages"; do
  check_found "$packages/nvidia/nccl/lib" "$packages/nvidia/cu13/lib"
  said "using $packages/nvidia/nccl/lib/$nccl"
done
expect 3 in_root LD_LIBRARY_PATH="$packages/nvidia/nccl/lib" "$inside/bin/shardsim_gpu_order" 4 1
said "did not start"

echo "-- an old NCCL on the loader's path"
{
  echo 'int ncclGetVersion(int* version) { *version = 22105; return 0; }'
  nm --dynamic --undefined-only "$package/bin/libshardsim_cuda.so" |
    awk '$2 ~ /^nccl/ && $2 != "ncclGetVersion" {print "void " $2 "(void) {}"}'
} | cc -shared -fPIC -x c -o "$root/usr/lib/$nccl" -
check 3
said "using $packages/nvidia/nccl/lib/$nccl"
rm -r "$root$packages/nvidia/nccl"
check 2
said "NCCL 2.21.5 is too old" "2.22.3"
never_said "no GPU"

echo "-- every stage, on the double"
cp "$checkout/build/libshardsim_cuda_double.so" "$root$inside/bin/libshardsim_cuda.so"
cp "$checkout/build/shardsim_gpu_order_double" "$root$inside/bin/shardsim_gpu_order"
# shellcheck disable=SC2016
patchelf --set-rpath '$ORIGIN' "$root$inside/bin/shardsim_gpu_order"
# shellcheck disable=SC2016
printf '%s\n' '#!/bin/sh' 'while [ "${1#--}" != "$1" ]; do shift 2; done' 'exec "$@"' >"$root/usr/bin/compute-sanitizer"
chmod +x "$root/usr/bin/compute-sanitizer"
# Inside a step of Slurm, whose variables are not for the stages.
check 0 SHARDSIM_CHECK_SMALL=1 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1
cat "$output"
said "a test double, and no GPU" "failed: none; not run: none" "verdict: deadlock" "verdict: passes"
for stage in suite scenarios timing nccl stall split order split_ops sanitizer; do
  said "PASS  $stage "
  [[ -s $scratch/gpu-check-logs/$stage.log ]] || fail "the archive has no log of $stage"
done

echo "-- stages that fail"
rm "$root/usr/bin/compute-sanitizer"
echo '{' >"$root$inside/scenarios/pipeline.json"
check 1 SHARDSIM_CHECK_SMALL=1 SHARDSIM_DOUBLE_BUFFERS_SENDS=1 -- nccl order sanitizer
said "failed: nccl order; not run: sanitizer" "DIFFERS  both send first"
expect 2 in_root "$inside/gpu_check.sh" /logs no_such_stage
said "unknown stage"
expect 2 in_root "$inside/gpu_check.sh" suite
said "comes before the stages"
expect 2 in_root TMPDIR=/nowhere "$inside/gpu_check.sh" /logs
said "set TMPDIR"
[[ -s $root/logs/gpu-check-logs.tar.gz ]] || fail "it emptied the archive of an earlier run"
mv "$root$inside/tools" "$scratch/tools"
check 2
said "copy the whole folder"
mv "$scratch/tools" "$root$inside/tools"

echo "-- the timing with a Python, and the script in the checkout"
expect 0 env SHARDSIM_CHECK_SMALL=1 "$root$inside/gpu_check.sh" "$scratch/logs" timing
said "TFLOP/s"
expect 3 env CUDA_VISIBLE_DEVICES=-1 "$checkout/tools/gpu_check.sh" "$scratch/logs"
said "there is no GPU"
