# shellcheck shell=bash
# The compilers and headers that the checks use beside the system's, from conda-forge.

# fetch NAME [MICROMAMBA ARGUMENT...]: prints the prefix.
fetch() {
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/safecu/$1
  if [[ ! -f $prefix/.complete ]]; then
    say "installing $1 from conda-forge in $prefix"
    rm -rf "$prefix"
    quietly micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge \
      "${@:2}" || exit
    touch "$prefix/.complete"
  fi
  echo "$prefix"
}

# Prints the include folder of a DLPack with versioned tensors, which Debian 12's is too old for.
new_dlpack() { echo "$(fetch dlpack-1.3 --no-deps dlpack=1.3)/include"; }

# Sets $gxx13, $expected131 and $toolkit124 (prefixes), and $cuda124 and $cuda132 (include folders).
# Fails without micromamba.
# shellcheck disable=SC2034
find_other_versions() {
  have micromamba || return
  local arch prefix package=linux-64
  arch=$(uname -m)
  [[ $arch == x86_64 ]] || package=linux-$arch
  expected131=$(fetch expected-1.3.1 --no-deps cpp-expected=1.3.1) || exit
  # An exact nvcc, since the patch kernel's PTX must come out the same each time.
  toolkit124=$(fetch toolkit-12.4 --no-deps "cuda-"{cudart,crt}"-dev_$package=12.4" \
    cuda-{nvcc-tools,nvvm-tools,nvvm-impl}=12.4.131) || exit
  cuda124=$(echo "$toolkit124"/targets/*/include)
  prefix=$(fetch cuda-13.2 --no-deps "cuda-"{cudart,crt}"-dev_$package=13.2") || exit
  cuda132=$(echo "$prefix"/targets/*/include)
  if ! gxx13=$(command -v g++-13); then
    prefix=$(fetch gcc-13 "gxx_impl_$package=13") || exit
    gxx13=$prefix/bin/$arch-conda-linux-gnu-g++
  fi
}
