#!/usr/bin/env bash
# Usage: environment.sh (torch | torch-oldest)
# Makes a Python in that folder of build/, with pytest and the newest or the oldest PyTorch that is supported.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

case ${1-} in
  torch) version=2.14.1 python=python ;;
  torch-oldest) version=2.9.1 python=python=3.10 ;;
  *) sed -n '2s/^# //p' tests/python/environment.sh >&2 && exit 2 ;;
esac
folder=$PWD/build/$1

if ! "$folder/bin/python" -c "import torch; assert torch.__version__.startswith('$version')" 2>/dev/null; then
  rm -rf "$folder"
  # conda-forge has a build for CPUs alone; PyPI's brings gigabytes of CUDA libraries.
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "pytorch-cpu=$version" "$python" \
      numpy pip </dev/null
  else
    tools/setup.sh python3-venv python3-dev
    python3 -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet "torch==$version" numpy
  fi
fi
"$folder/bin/python" -m pip install --quiet pytest pytest-xdist expecttest
