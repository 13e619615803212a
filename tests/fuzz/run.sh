#!/usr/bin/env bash
# Usage: tests/fuzz/run.sh FUZZER FOLDER [LIBFUZZER_ARGUMENT...]
# Runs one fuzzer from its seeds. FOLDER keeps its corpus between runs, and any input that fails.
set -euo pipefail
here=$(dirname "${BASH_SOURCE[0]}")
fuzzer=$1 folder=$2
shift 2

mkdir -p "$folder/corpus"
if [[ $fuzzer == *scenario ]]; then
  options=(-max_len=16384 -mutate_depth=3 "$here/seeds" "$here/../../scenarios")
elif [[ $fuzzer == *text ]]; then
  options=(-max_len=256 -dict="$here/text.dict" "$here/seeds")
else
  options=(-max_len=256 -dict="$here/placements.dict")
fi
# Recording a stack for each allocation is slow. To see them, run the fuzzer on the failing input alone.
export ASAN_OPTIONS=malloc_context_size=2 UBSAN_OPTIONS=print_stacktrace=1
exec "$fuzzer" -artifact_prefix="$folder/" -timeout=60 -print_final_stats=1 "$folder/corpus" "${options[@]}" "$@"
