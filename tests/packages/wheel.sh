#!/usr/bin/env bash
# Installs build/dist's wheel in a root that has a Python with PyTorch, and no compiler, fmt or oneTBB of the system's.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
export PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1

wheels=(build/dist/*.whl)
((${#wheels[@]} == 1))
[[ ${wheels[0]} == *-cp310-abi3-manylinux_* ]]
# The manual promises this tag of a build on Debian 12. One call of a newer function of glibc would raise it.
if [[ $(getconf GNU_LIBC_VERSION) == 'glibc 2.36' ]]; then [[ ${wheels[0]} == *-manylinux_2_34_* ]]; fi

tests/python/environment.sh torch-oldest
prefix=$PWD/build/torch-oldest
python=$prefix/bin/python
stdlib=$("$python" -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
packages=$("$python" -c 'import sysconfig; print(sysconfig.get_path("platlib"))')

# Inside build/, the environment can be copied as hard links.
root=$(mktemp -d -p "$PWD/build")
trap 'rm -rf "$root"' EXIT
mkdir -p "$root$prefix"
cp --archive --link "$prefix/." "$root$prefix"
if [[ $stdlib == "$prefix"/* ]]; then
  tests/packages/bare_root.sh make "$root"
else
  # A virtual environment, whose Python lies outside it.
  tests/packages/bare_root.sh make "$root" "$(realpath "$python")" "$stdlib"/lib-dynload/*.so
  cp --archive "$stdlib/." "$root$stdlib"
  ln --symbolic --force "$(realpath "$python")" "$root$python"
fi

in_root() {
  tests/packages/bare_root.sh run "$root" "PATH=$prefix/bin:/usr/bin" "$@"
}

# Usage: exits_with STATUS COMMAND...
exits_with() {
  local status=0
  in_root "${@:2}" || status=$?
  ((status == $1))
}

exits_with 1 bash -c 'type cc c++ gcc g++ clang cmake 2>&1 | grep -v "not found"'
"$python" -m pip download --quiet --dest "$root/tmp/wheels" "${wheels[0]}"
in_root python -m pip install --quiet --root-user-action ignore --no-index --force-reinstall --find-links wheels shardsim

manual=$prefix/share/shardsim
[[ $(in_root shardsim --version) == *"$(cut -d- -f2 <<<"${wheels[0]##*/}")" ]]
in_root shardsim run "$manual/scenarios/quickstart.json"
exits_with 1 shardsim run - <<<'{"rules": [{"op": "mean", "inputs": [["n"]], "claims": ["S(0) -> P(avg)"]}]}' >/dev/null
in_root python -c 'import shardsim, sys; assert shardsim.run(sys.argv[1]).passed' "$manual/scenarios/hsdp.json"
report=$(exits_with 1 python -m shardsim.torch run --nproc-per-node 4 "$manual/scenarios/train.py")
grep 'gradient_mismatch  the gradient of norm.weight' <<<"$report"

in_root python -c '
import importlib.metadata, pathlib, sys
about = importlib.metadata.metadata("shardsim")
assert about["Summary"] and about["Description"].strip() == pathlib.Path(sys.argv[1]).read_text("utf-8").strip()
' "$manual/README.md"
SHARDSIM_MANUAL=$root$manual "$python" -m pytest --quiet tests/docs -k links_lead_somewhere

if [[ ! -f build/libshardsim_cuda.so ]]; then
  echo "NOT RUN: the wheel's CUDA module, as none was built"
  exit
fi
readelf --dynamic "$root$packages/shardsim_native/libshardsim_cuda.so" |
  grep -E 'RUNPATH.*\[\$ORIGIN/[^:]+(:\$ORIGIN/[^:]+)*\]$'
rm -rf "$root$packages/nvidia"
on_cuda='import shardsim; shardsim.run({"mesh": {"shape": [2]}}, backend="cuda")'
grep -E 'BackendError: .*lib(cublas|nccl)' <<<"$(exits_with 1 python -c "$on_cuda" 2>&1)"
# The machine's own copies stand in for pip's.
ldd build/libshardsim_cuda.so | awk '/libnccl|libcublas/ {print $1, $3}' | while read -r name path; do
  [[ $name == libnccl* ]] && folder=nccl || folder=cu13
  install -D "$path" "$root$packages/nvidia/$folder/lib/$name"
done
for log in "$(in_root LD_DEBUG=files shardsim backends 2>&1)" "$(in_root LD_DEBUG=files python -c "$on_cuda" 2>&1 || :)"; do
  grep 'calling init: .*/nvidia/nccl/lib/libnccl' <<<"$log"
  grep 'calling init: .*/nvidia/cu13/lib/libcublas\.' <<<"$log"
  grep 'calling init: .*/shardsim_native/libshardsim_cuda' <<<"$log"
done
