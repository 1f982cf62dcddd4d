# cmake -DHEADER=<file> -DEXCEPT=<name>,... -P safecu-write-definitions.cmake -- <compiler flag>...
#
# Writes the -D and -U among the flags as #define and #undef, but not those of the names in EXCEPT.
# On its command line, nvcc would split a definition at each comma.

cmake_minimum_required(VERSION 3.20)

string(REPLACE "," ";" EXCEPT "${EXCEPT}")
set(text "")
set(pending "") # A -D or -U whose name is the next flag.
math(EXPR last "${CMAKE_ARGC} - 1")
foreach(index RANGE 5 ${last})
  set(flag "${pending}${CMAKE_ARGV${index}}")
  set(pending "")
  if(flag MATCHES "^-[DU]$")
    set(pending "${flag}")
  elseif(flag MATCHES "^-([DU])(([^=(]+)[^=]*)(=(.*))?$" AND NOT CMAKE_MATCH_3 IN_LIST EXCEPT)
    string(APPEND text "#undef ${CMAKE_MATCH_3}\n")
    if(CMAKE_MATCH_1 STREQUAL "D" AND CMAKE_MATCH_4)
      string(APPEND text "#define ${CMAKE_MATCH_2} ${CMAKE_MATCH_5}\n")
    elseif(CMAKE_MATCH_1 STREQUAL "D")
      string(APPEND text "#define ${CMAKE_MATCH_2} 1\n")
    endif()
  endif()
endforeach()
file(WRITE "${HEADER}" "${text}")
