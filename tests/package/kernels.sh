# shellcheck shell=bash
# The cases of `check` that compile kernels. INSTALL is the name of a prefix in $work.
# shellcheck disable=SC2154  # `check` sets the variables.

# The test driver reads only uncompressed images.
uncompressed=-Xfatbin=-compress=false

# use_install INSTALL
use_install() {
  export PKG_CONFIG_PATH=$work/$1/lib/pkgconfig LD_LIBRARY_PATH=$work/$1/lib
}

# first_program_runs COMMAND...: the CUDA runtime cannot use the test driver. So without a GPU, the
# program must get as far as saying that.
first_program_runs() {
  local output status=0
  output=$("$@" 2>&1) || status=$?
  echo "exit code $status: $output"
  if have_gpu; then
    [[ $status == 0 && $output == "1 + 41 = 42" ]]
  else
    [[ $status == 1 && $output == "opening the CUDA driver: "* ]]
  fi
}

# from_readme FOLDER: goes there, and writes the first program and the commands that follow it.
from_readme() {
  mkdir "$1"
  cd "$1" || return
  awk '/^<!-- examples\/first_program.cu -->$/ { found = 1; next }
       found && /^```/ { ++fences; next }
       fences == 1 { print >"first_program.cu" }
       fences == 3 { print >"commands" }' "$root/README.md"
  cmp first_program.cu "$root/examples/first_program.cu"
}

# readme_commands INSTALL: any warning of nvcc's would be in the output, and fail the case.
readme_commands() {
  use_install "$1"
  from_readme "$1-readme"
  first_program_runs sh -e commands
}

# Prints nvcc's flags that put runtime/registry.cpp in place of those calls of the CUDA runtime.
simulated_runtime() {
  local object=$work/registry.o call
  [[ -f $object ]] ||
    g++ -std=c++20 -Wall -Wextra -Werror -fPIC -fno-gnu-unique -isystem "$cuda_root/include" \
      -c "$here/runtime/registry.cpp" -o "$object" || return
  printf '%s ' "$object" $uncompressed
  for call in __cudaRegisterFatBinary __cudaRegisterFunction cudaGetKernel cudaGetLastError; do
    printf '%s ' "-Xlinker=--wrap=$call"
  done
}

# readme_simulated INSTALL
readme_simulated() {
  local flags
  use_install "$1"
  from_readme "$1-simulated"
  flags=$(simulated_runtime)
  NVCC_APPEND_FLAGS=$flags sh -ec "$(grep '^nvcc ' commands)"
  [[ $("$here/with-driver" "$driver" ./first_program) == "1 + 41 = 42" ]]
}

# kernels_of_a_plugin INSTALL: a shared one, which stays loaded when the plugin goes.
kernels_of_a_plugin() {
  local flags
  use_install "$1"
  flags=$(simulated_runtime)
  # shellcheck disable=SC2046,SC2086
  nvcc -std=c++20 -arch=sm_90 -shared -Xcompiler=-fPIC,-fno-gnu-unique "$here/runtime/plugin.cu" \
    $flags $(pkg-config --cflags --libs safecu) -o plugin.so
  # shellcheck disable=SC2046
  g++ "$here/runtime/host.cpp" -Wl,--no-as-needed $(pkg-config --libs safecu) -ldl -o host
  "$here/with-driver" "$driver" ./host ./plugin.so
}

# cuda_project FOLDER
cuda_project() {
  cp -r "$here/cuda_consumer" "$1"
  cp "$root/examples/first_program.cu" "$1"
}

# cuda_through_meson INSTALL
cuda_through_meson() {
  use_install "$1"
  cuda_project "$1-meson-cuda"
  meson setup "$1-meson-cuda/build" "$1-meson-cuda" --wrap-mode=nofallback
  ninja -C "$1-meson-cuda/build"
  first_program_runs "$1-meson-cuda/build/first_program"
}

# Only the object, as to link it would take another build of the library.
cuda_through_wrap() {
  cuda_project wrap-cuda
  mkdir wrap-cuda/subprojects
  cp wrap/subprojects/safecu.wrap wrap-cuda/subprojects
  meson setup wrap-cuda/build wrap-cuda --force-fallback-for=safecu
  ninja -C wrap-cuda/build first_program.p/first_program.cu.o
}

# cuda_through_cmake INSTALL CMAKE: with no standard set, and as many projects set it.
cuda_through_cmake() {
  cuda_project "$1-cmake-cuda"
  "$2" -G Ninja -S "$1-cmake-cuda" -B "$1-cmake-cuda/build" "-DCMAKE_PREFIX_PATH=$work/$1"
  ninja -C "$1-cmake-cuda/build"
  first_program_runs "$1-cmake-cuda/build/first_program"
  "$2" "$1-cmake-cuda/build" -DCMAKE_CXX_STANDARD=20 -DCMAKE_CXX_STANDARD_REQUIRED=ON
  ninja -C "$1-cmake-cuda/build"
}

# embeds FOLDER BUILD_COMMAND...: the program needs no file, and follows a change to a header that
# only its kernels include. With no change, nothing is built.
embeds() {
  local program=$1/build/app size made
  export NVCC_APPEND_FLAGS=$uncompressed
  for size in 4 8; do
    sed -i "s/table_size = [0-9]*/table_size = $size/" "$1/sizes.cuh"
    "${@:2}"
    cp "$program" "$1/alone"
    mv "$1/build" "$1/hidden"
    [[ $("$here/with-driver" "$driver" "$1/alone") == "$size values of 42" ]]
    mv "$1/hidden" "$1/build"
  done
  links_no_cuda "$program"
  made=$(stat -c %y "$program")
  "${@:2}"
  [[ $(stat -c %y "$program") == "$made" ]]
}

# embeds_through_meson INSTALL
embeds_through_meson() {
  use_install "$1"
  cp -r "$here/embed_consumer" meson-embed
  meson setup meson-embed/build meson-embed -Dwerror=true
  embeds meson-embed ninja -C meson-embed/build
}

# embeds_through_cmake INSTALL CMAKE GENERATOR: in a folder with a space in its name.
embeds_through_cmake() {
  local folder="$1 embed"
  cp -r "$here/embed_consumer" "$folder"
  echo 'add_subdirectory(flags)' >>"$folder/CMakeLists.txt"
  "$2" -G "$3" -S "$folder" -B "$folder/build" "-DCMAKE_PREFIX_PATH=$work/$1"
  embeds "$folder" "$2" --build "$folder/build"
}
