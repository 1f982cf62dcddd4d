# shellcheck shell=bash
# What the scripts share. Sourcing it sets $root, the checkout.

root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")

say() { echo "$(basename "$0"): $*" >&2; }

die() {
  say "$@"
  exit 1
}

# Prints the comment at the top of the running script.
usage() { sed -n '/^# shellcheck/q; 2,/^[^#]/s/^# \?//p' "$0"; }

have() { command -v "$1" >/dev/null; }

have_header() { [[ -f /usr/include/$1 || -f /usr/local/include/$1 ]]; }

# Puts nvcc on PATH, and sets $cuda_root.
need_toolkit() {
  have nvcc || PATH=$PATH:/usr/local/cuda/bin
  have nvcc || die "the CUDA toolkit, 12.4 or later, is needed and no nvcc is on PATH or in" \
    "/usr/local/cuda/bin: see https://developer.nvidia.com/cuda-downloads"
  # shellcheck disable=SC2034
  cuda_root=$(realpath "$(dirname "$(realpath "$(command -v nvcc)")")/..")
}

# Whether what a Debian package provides is there, wherever it came from.
have_package() {
  case $1 in
    doctest-dev) have_header doctest/doctest.h ;;
    libbenchmark-dev) have_header benchmark/benchmark.h ;;
    libcli11-dev) have_header CLI/CLI.hpp ;;
    libexpected-dev) have_header tl/expected.hpp ;;
    nlohmann-json3-dev) have_header nlohmann/json.hpp ;;
    ninja-build) have ninja ;;
    lib*) [[ $(dpkg-query -W -f '${Status}' "$1" 2>/dev/null) == *' installed' ]] ;;
    *) have "$1" ;;
  esac
}

# install_packages PACKAGE...
install_packages() {
  local package missing=() sudo=()
  for package in "$@"; do have_package "$package" || missing+=("$package"); done
  ((${#missing[@]})) || return 0
  have apt-get || die "please install what Debian calls: ${missing[*]}"
  say "installing ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq || say "going on with the old package lists"
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null ||
    die "could not install ${missing[*]}"
}

# Meson finds Debian's tl::expected through CMake.
build_packages=(g++ meson ninja-build cmake pkg-config libexpected-dev)

# Each target as one file, which parses the headers once: several times faster from scratch.
unity=(-Dunity=on -Dunity_size=1000)

# quietly COMMAND...: shows the output only if the command fails.
quietly() {
  local output
  output=$("$@" 2>&1) && return
  echo "$output" >&2
  return 1
}

# configure FOLDER [MESON OPTION...]: does nothing if the options are those of the last call, since
# any `meson configure` makes the next build run the whole setup again.
configure() {
  local last=$1/last-options
  if [[ ! -f $1/build.ninja ]]; then
    quietly meson setup "$1" "$root" "${@:2}" || return
  elif [[ ! -f $last || $(<"$last") != "${*:2}" ]]; then
    quietly meson configure "$@" || return
  fi
  echo "${*:2}" >"$last"
}

# configure_test_build [MESON OPTION...]: sets $build, which tools/run and tools/test share.
configure_test_build() {
  need_toolkit
  install_packages "${build_packages[@]}" doctest-dev libbenchmark-dev libcli11-dev \
    libdlpack-dev nlohmann-json3-dev
  build=${BUILD_DIR:-$root/build-test}
  configure "$build" -Dbuildtype=plain -Dtests=enabled "${unity[@]}" "$@"
}

# Whether there is a real driver, with a GPU.
have_gpu() {
  python3 - 2>/dev/null <<'END'
import ctypes, sys
driver = ctypes.CDLL("libcuda.so.1")
sys.exit(hasattr(driver, "safecu_test_driver_controls") or driver.cuInit(0) != 0)
END
}

# check NAME COMMAND...: one case of a script that ends with `report`. COMMAND runs in a subshell
# and stops at its first failure.
passed=0 failed=0 skipped=0
check() {
  local output start=$SECONDS status
  set +e
  output=$(set -e && "${@:2}" 2>&1)
  status=$?
  set -e
  if ((status == 0)); then
    echo "ok: $1 ($((SECONDS - start)) s)"
    passed=$((passed + 1))
  else
    printf 'FAILED: %s\n%s\n' "$1" "$(tail -n 60 <<<"$output")"
    failed=$((failed + 1))
  fi
}

# skip NAME REASON
skip() {
  echo "skipped ($2): $1"
  skipped=$((skipped + 1))
}

report() {
  echo "$passed passed, $failed failed, $skipped skipped"
  ((failed == 0))
}
