# What safecu_embed_kernels must hand on to nvcc. The check adds this folder to the project.
set(CMAKE_CUDA_ARCHITECTURES 80-virtual 90)
set(CMAKE_BUILD_TYPE Release)
string(APPEND CMAKE_CXX_FLAGS " -D FROM_FLAGS=5")
add_library(flags OBJECT user.cpp)
target_include_directories(flags PRIVATE include)
target_compile_definitions(flags PRIVATE FROM_TARGET=1 "WITH_SPACE=1 + 1" "TYPES=float,double"
  "TEXT=\"a,b\"" BARE FROM_OPTIONS=0)
target_compile_options(flags PRIVATE -Wall -DFROM_COMPILE_OPTIONS=6)
safecu_embed_kernels(flags needs-flags.cu ../kernels.cu OPTIONS -DFROM_OPTIONS=3)
