# shellcheck shell=bash
# How gpu_check.sh finds NCCL, cuBLAS and what they need. In each function, BINARIES is the folder of the CUDA module.

# Usage: loaded_libraries BINARIES. Prints what the loader finds for the program and the module, as ldd would.
loaded_libraries() {
  LD_TRACE_LOADED_OBJECTS=1 LD_PRELOAD=$1/libshardsim_cuda.so "$1/shardsim"
}

# Usage: cuda_status BINARIES. Prints the line of `shardsim backends`, or else why that gave none.
cuda_status() {
  local backends
  backends=$(timeout 30 "$1/shardsim" backends 2>&1)
  grep '^cuda ' <<<"$backends" || echo "${backends:-shardsim backends gave no answer}"
}

# Usage: likely_copies NAME. Prints the paths of a library in the environments that are in use, and in toolkits.
likely_copies() {
  local programs packages prefix folder prefixes=("${VIRTUAL_ENV:-}" "${CONDA_PREFIX:-}")
  IFS=: read -ra programs <<<"$PATH"
  mapfile -t packages < <(
    tr : '\n' <<<"${PYTHONPATH:-}"
    timeout 5 python3 -c 'import sys; print(*sys.path, sep="\n")' 2>/dev/null
  )
  prefixes+=("${programs[@]%/bin}" ~/.local /usr/local /usr /opt/conda)
  for prefix in "${prefixes[@]}"; do
    if [[ $prefix ]]; then packages+=("$prefix"/lib{,64}/python*/{site,dist}-packages); fi
  done
  for prefix in "${packages[@]}"; do
    for folder in "$prefix"/nvidia/*/lib; do
      if [[ -f $folder/$1 ]]; then echo "$folder/$1"; fi
    done
  done
  for prefix in "${CUDA_HOME:-}" "${CUDA_PATH:-}" "${prefixes[@]}" /usr/local/cuda* /opt/cuda*; do
    for folder in "$prefix"/{lib64,lib} "$prefix"/targets/*/lib; do
      if [[ $prefix && -f $folder/$1 ]]; then echo "$folder/$1"; fi
    done
  done
}

# Usage: other_copies NAME. Prints its paths elsewhere on local disks. Another user's code is not run unasked.
other_copies() {
  timeout 20 find / \( -path /proc -o -path /sys -o -path /dev -o -name stubs -o -fstype nfs -o -fstype nfs4 \
    -o -fstype lustre \) -prune -o -name "$1" -xtype f \( -uid 0 -o -uid "$EUID" \) -print 2>/dev/null
}

# Usage: is_old_nccl BINARIES
is_old_nccl() {
  [[ $(cuda_status "$1") =~ NCCL\ [0-9.]+\ is\ too\ old|undefined\ symbol:\ nccl ]]
}

# Usage: link_library BINARIES LINKS NAME. Leaves a link to the first copy that will do, or else to the last one tried.
link_library() {
  local search copy copies
  for search in beside_links likely_copies other_copies; do
    mapfile -t copies < <("$search" "$3" "$2")
    for copy in "${copies[@]}"; do
      copy=$(realpath --no-symlinks "$copy")
      [[ $copy != "$2"/* ]] || continue
      ln -sf "$copy" "$2/$3"
      if [[ $3 == libnccl.so.* ]] && is_old_nccl "$1"; then continue; fi
      say "using $copy"
      return
    done
  done
}

# Usage: beside_links NAME LINKS. Prints its paths beside the libraries chosen so far: cuBLAS needs its own cuBLASLt.
beside_links() {
  local link copy
  for link in "$2"/*; do
    copy=$(dirname "$(readlink "$link")")/$1
    if [[ -L $link && -f $copy ]]; then echo "$copy"; fi
  done
}

# Usage: provide_libraries BINARIES LINKS
# Links each library that the loader misses into the empty folder LINKS, which goes on the loader's path. The library's
# own folder does not, since conda's would also replace the C++ runtime. Fails, naming them, if some are nowhere.
provide_libraries() {
  local name missing is_new=1 tried=' '
  export LD_LIBRARY_PATH=$2${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  while ((is_new)); do
    is_new=0
    mapfile -t missing < <(loaded_libraries "$1" 2>&1 | sed -n 's/^\s*\(.*\) => not found$/\1/p' | LC_ALL=C sort -u)
    for name in "${missing[@]}"; do
      [[ $tried != *" $name "* ]] || continue
      tried+="$name " is_new=1
      link_library "$1" "$2" "$name"
      # What this one needs comes before NCCL, whose version can be asked for only once all else loads.
      break
    done
  done
  for name in "${missing[@]}"; do
    say "NOT RUN: the library $name is missing: install it, or add its folder to LD_LIBRARY_PATH"
  done
  ((${#missing[@]} == 0)) || return 1
  if [[ ! -e $2/libnccl.so.2 ]] && is_old_nccl "$1"; then link_library "$1" "$2" libnccl.so.2; fi
}
