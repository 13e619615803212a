#!/usr/bin/env bash
# Usage: tools/fuzz.sh [SECONDS [SEED_FOLDER...]]
# Fuzzes scenarios for SECONDS (600 by default), and the JSON, placement and rule parsers for a tenth of that each,
# under ASan and UBSan. It stops at the first fault, and leaves the input under build/fuzz/runs.
set -euo pipefail
seconds=${1:-600}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
  echo "SECONDS must be a whole number above 0, not \"$seconds\"" >&2
  exit 2
fi
seeds=()
for folder in "${@:2}"; do seeds+=("$(realpath -e "$folder")"); done
cd "$(dirname "${BASH_SOURCE[0]}")/.."

tools/setup.sh clang-19 libclang-rt-19-dev llvm-19
# Tracing comparisons would slow every run, to find words that the mutator and the dictionary already have.
flags='-O1 -gline-tables-only -Wno-deprecated-declarations -D_GLIBCXX_ASSERTIONS -fno-sanitize-coverage=trace-cmp'
tools/build.sh build/fuzz shardsim_fuzzers -DSHARDSIM_FUZZ=ON -DSHARDSIM_SANITIZE=address,undefined,fuzzer-no-link \
  -DSHARDSIM_MPI=OFF -DSHARDSIM_CUDA=OFF -DCMAKE_CXX_COMPILER=clang++-19 -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_CXX_FLAGS="$flags"

fuzz() { tests/fuzz/run.sh "build/fuzz/shardsim_fuzz_$1" "build/fuzz/runs/$1" -max_total_time="$2" "${@:3}"; }
for parser in text placement rule; do fuzz $parser $(((seconds + 9) / 10)); done
fuzz scenario "$seconds" "${seeds[@]}"
