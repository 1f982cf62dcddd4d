cmake_minimum_required(VERSION 3.20)
project(consumer CXX)

find_package(safecu 99 QUIET)
if(safecu_FOUND)
  message(FATAL_ERROR "safecu ${safecu_VERSION} passed for version 99")
endif()
find_package(safecu ${WANTED_VERSION} REQUIRED)

add_executable(quick_start ${SOURCE})
target_link_libraries(quick_start PRIVATE safecu::safecu)
