#!/usr/bin/env bash
# Usage: runpaths.sh FOLDER [FIND_TEST...]
# Fails if the RUNPATH of a program or a library there has an empty or a relative entry. The loader would search the
# current folder for it.
set -euo pipefail

checked=0 status=0
while IFS= read -r -d '' file; do
  dynamic=$(readelf --dynamic "$file" 2>/dev/null) || continue
  checked=$((checked + 1))
  [[ $dynamic =~ Library\ r(un)?path:\ \[([^]]*)\] ]] || continue
  path=${BASH_REMATCH[2]}
  if [[ :$path: =~ :[^/$] ]]; then
    echo "$file: its RUNPATH \"$path\" searches the current folder"
    status=1
  fi
done < <(find "$@" -type f -print0)

echo "checked the RUNPATHs of $checked files"
((checked > 0 && status == 0))
