cmake_minimum_required(VERSION 3.20)
project(first CXX CUDA)

find_package(safecu 0.2 REQUIRED)
add_executable(first_program first_program.cu)
target_link_libraries(first_program PRIVATE safecu::safecu)
