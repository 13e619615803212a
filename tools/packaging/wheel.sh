#!/usr/bin/env bash
# Leaves one manylinux wheel in build/dist, with the libraries that it needs, and the CUDA backend where that can be built.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

tools/setup.sh python3-venv python3-dev
tools=$PWD/build/wheel-tools
[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
# With the compiler's name that CMake takes for build/, ccache has most of the objects.
export PATH=$tools/bin:$PATH CXX=${CXX:-c++} PIP_DISABLE_PIP_VERSION_CHECK=1
pip install --quiet auditwheel==6.8.2 patchelf==0.19.3.0 wheel==0.48.0

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
pip wheel --quiet --no-deps --config-settings cmake.define.SHARDSIM_CUDA=ON --wheel-dir "$scratch/built" .
# It copies in fmt and oneTBB, and gives the wheel the oldest tag that its symbols allow.
auditwheel repair --only-plat --exclude 'libnccl.so.*' --exclude 'libcublas.so.*' --wheel-dir "$scratch/repaired" \
  "$scratch"/built/*.whl

wheel unpack --dest "$scratch/unpacked" "$scratch"/repaired/*.whl
contents=$(echo "$scratch"/unpacked/*)
for library in fmt tbb; do
  notice=/usr/share/doc/lib$library-dev/copyright
  if [[ -f $notice ]]; then install -D --mode 644 "$notice" "$(echo "$contents"/*.dist-info)/licenses/$library"; fi
done
module=$contents/shardsim_native/libshardsim_cuda.so
if [[ -f $module ]]; then
  # pip's NCCL and cuBLAS, of CUDA 13 or 12. auditwheel writes an RPATH, which LD_LIBRARY_PATH could not override.
  # shellcheck disable=SC2016
  folders=('$ORIGIN/../'{shardsim.libs,nvidia/nccl/lib,nvidia/cu13/lib,nvidia/cublas/lib})
  patchelf --remove-rpath "$module"
  patchelf --set-rpath "$(IFS=: && echo "${folders[*]}")" "$module"
fi
mkdir -p build/dist
rm -f build/dist/*.whl
wheel pack --dest-dir build/dist "$contents"
