#!/usr/bin/env bash
# Usage: tools/test.sh [--with-torch] [CMAKE_OPTION...]
# Installs what is missing, builds everything and runs the tests. With --with-torch, it also installs PyTorch and the
# Python package into build/torch, and runs the package's tests.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

with_torch=false
options=()
for argument in "$@"; do
  if [[ $argument == --with-torch ]]; then with_torch=true; else options+=("$argument"); fi
done

tools/setup.sh libopenmpi-dev openmpi-bin python3-jsonschema
tools/build.sh build all -DSHARDSIM_TESTS=ON "${options[@]}"
ctest --test-dir build --output-on-failure --no-tests=error --parallel "$(nproc)"
# The distribution's jsonschema is for its own Python, which may not be the first on the PATH.
schema_python=python3
python3 -c 'import jsonschema' 2>/dev/null || schema_python=/usr/bin/python3
$schema_python tests/schema/schema_test.py build/shardsim
$with_torch || exit 0

python=build/torch/bin/python
if ! $python -c 'import torch' 2>/dev/null; then
  rm -rf build/torch
  # conda-forge has a build for CPUs alone; PyPI's brings gigabytes of CUDA libraries.
  if command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$PWD/build/torch" --channel conda-forge pytorch-cpu=2.14.1 numpy pip </dev/null
  else
    tools/setup.sh python3-venv python3-dev
    python3 -m venv build/torch
    $python -m pip install --quiet torch==2.14.1 numpy
  fi
fi
pip=("$python" -m pip --quiet --disable-pip-version-check)
export PIP_ROOT_USER_ACTION=ignore
"${pip[@]}" install pytest expecttest
# The same compiler and options as above, so that ccache has most of the objects.
rm -f build/dist/*.whl
CXX=${CXX:-c++} CMAKE_ARGS="${options[*]}" "${pip[@]}" wheel --no-deps --wheel-dir build/dist .
"${pip[@]}" install --force-reinstall --no-deps build/dist/*.whl
$python -m pytest
