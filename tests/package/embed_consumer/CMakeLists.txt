cmake_minimum_required(VERSION 3.20)
project(app CXX)

find_package(safecu 0.2 REQUIRED)
add_executable(app main.cpp)
target_link_libraries(app PRIVATE safecu::safecu)
safecu_embed_kernels(app kernels.cu)
