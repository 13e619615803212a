#!/usr/bin/env bash
# Writes build/dist/gpu-check, a folder that can be copied to a machine with a GPU. build/ must be configured.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
folder=build/dist/gpu-check
most_mebibytes=48
programs=(shardsim shardsim_backend_tests shardsim_gpu_timing shardsim_gpu_order)

rm -rf "$folder"
is_target() { grep -q "/$1\.dir$" build/CMakeFiles/TargetDirectories.txt; }
if ! is_target shardsim_cuda; then
  echo "The CUDA backend is not built here, so $folder is skipped."
  exit 0
fi
if ! is_target shardsim_backend_tests; then
  echo "build/ is configured without the tests, so $folder is skipped. -DSHARDSIM_TESTS=ON adds them."
  exit 0
fi
tools/setup.sh patchelf:patchelf
for target in shardsim_cuda "${programs[@]}"; do tools/build.sh build "$target"; done

trap 'rm -rf "$folder"' ERR
mkdir -p "$folder"/{bin,tools,licences}
cp tools/gpu_check.sh "$folder"
cp tools/gpu_{libraries.sh,stages.sh,timing.py} "$folder/tools"
cp -r scenarios "$folder"
cp docs/{cuda,order}.md "$folder"
built=("${programs[@]/#/build/}" build/libshardsim_cuda.so)
install --strip "${built[@]}" "$folder/bin"

# All that they link goes with them, but the runtimes and NVIDIA's libraries, which the machine has.
left_out='^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cublas|cublasLt|cudart|nccl))\.so'
libraries=$(ldd "${built[@]}" | awk '$2 == "=>" {print $1, $3}' | grep -Ev "$left_out" | sort -u)
while read -r name path; do
  install "$path" "$folder/bin/$name"
  notice=/usr/share/doc/${name%%.so*}${name##*.so.}/copyright
  if [[ -f $notice ]]; then cp "$notice" "$folder/licences/${name%%.so*}"; fi
done <<<"$libraries"
# shellcheck disable=SC2016
for file in "$folder"/bin/*; do patchelf --set-rpath '$ORIGIN' "$file"; done

bytes=$(du --summarize --bytes "$folder" | cut -f 1)
if ((bytes >= most_mebibytes << 20)); then
  echo "$folder would have $((bytes >> 20)) MiB, and must stay under $most_mebibytes" >&2
  rm -rf "$folder"
  exit 1
fi
echo "Wrote $folder ($((bytes >> 20)) MiB)"
