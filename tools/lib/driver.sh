# shellcheck shell=bash
# Running on a user-mode driver other than the system's, and proving it.

# use_driver FOLDER LOGS: for every later command. The dynamic loader logs what each one loads.
use_driver() {
  local library
  for library in libcuda.so.1 libnvidia-ptxjitcompiler.so.1; do
    [[ -f $1/$library ]] || die "there is no $library in $1"
  done
  mkdir -p "$2" && rm -f "$2"/process.* || exit
  export LD_LIBRARY_PATH=$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
  export LD_DEBUG=libs LD_DEBUG_OUTPUT=$2/process
}

# check_driver FOLDER BUILD: prints the driver's files that were loaded since use_driver. Fails if
# one is not FOLDER's, or if its libcuda is not among them. The stand-ins that tests load do not
# count: the test driver in BUILD, the toolkit's stub, and temporary links to those.
check_driver() {
  local loads path file name status=0 found=''
  while read -r loads path; do
    file=$(realpath -qe "$path") || continue
    [[ $file != "$2"/tests/* && $file != */stubs/* ]] || continue
    name=${path##*/}
    name=${name%%.so*}.so.1
    if [[ $file -ef $1/$name ]]; then
      echo "loads of $file: $loads"
      [[ $name != libcuda.so.1 ]] || found=yes
    else
      say "loads of $file, which is NOT the driver in $1: $loads"
      status=1
    fi
  done < <(find "${LD_DEBUG_OUTPUT%/*}" -name 'process.*' -exec sed -nE \
    's,.*calling init: (.*/lib(cuda|nvidia-ptxjitcompiler)\.so[0-9.]*)$,\1,p' {} + | sort | uniq -c)
  [[ $found ]] || { say "nothing loaded the libcuda.so.1 in $1" && return 1; }
  return "$status"
}
