# safecu_embed_kernels(<target> <source>... [OPTIONS <nvcc flag>...])
#
# Compiles each NAME.cu to a fatbin, with the target's include folders, definitions and
# CUDA_ARCHITECTURES. The target's sources find it as the array NAME_fatbin in "NAME.fatbin.h".

cmake_policy(SET CMP0057 NEW) # IN_LIST
if(POLICY CMP0116)
  cmake_policy(SET CMP0116 NEW) # Ninja takes the absolute paths of nvcc's depfile.
endif()

# Sets <result> to nvcc's flags for the target's CUDA_ARCHITECTURES.
function(_safecu_architecture_flags target result)
  get_property(architectures TARGET ${target} PROPERTY CUDA_ARCHITECTURES)
  if("${architectures}" STREQUAL "")
    set(architectures all-major)
  elseif(NOT architectures) # OFF leaves them to OPTIONS.
    set(architectures "")
  endif()
  set(flags "")
  foreach(each IN LISTS architectures)
    if(each MATCHES "^(all|all-major|native)$")
      list(APPEND flags -arch=${each})
    elseif(each MATCHES "^([0-9]+[a-z]?)(-real|-virtual)?$")
      if(NOT "${CMAKE_MATCH_2}" STREQUAL "-virtual")
        list(APPEND flags -gencode=arch=compute_${CMAKE_MATCH_1},code=sm_${CMAKE_MATCH_1})
      endif()
      if(NOT "${CMAKE_MATCH_2}" STREQUAL "-real")
        list(APPEND flags -gencode=arch=compute_${CMAKE_MATCH_1},code=compute_${CMAKE_MATCH_1})
      endif()
    else()
      message(FATAL_ERROR "safecu_embed_kernels: '${each}' in the CUDA_ARCHITECTURES of ${target} "
        "is not like 90, 90-real, 90-virtual, all, all-major or native")
    endif()
  endforeach()
  set(${result} ${flags} PARENT_SCOPE)
endfunction()

# Sets <result> to the flags that may define macros for the target's C++ sources, in CMake's order.
function(_safecu_defining_flags target result)
  set(definitions "$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>")
  separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
  list(PREPEND flags "$<$<BOOL:${definitions}>:-D$<JOIN:${definitions},$<SEMICOLON>-D>>")
  foreach(config IN LISTS CMAKE_CONFIGURATION_TYPES CMAKE_BUILD_TYPE)
    string(TOUPPER "${config}" upper)
    separate_arguments(own UNIX_COMMAND "${CMAKE_CXX_FLAGS_${upper}}")
    foreach(flag IN LISTS own)
      string(REPLACE ">" "$<ANGLE-R>" flag "${flag}")
      list(APPEND flags "$<$<CONFIG:${config}>:${flag}>")
    endforeach()
  endforeach()
  set(${result} ${flags} "$<TARGET_PROPERTY:${target},COMPILE_OPTIONS>" PARENT_SCOPE)
endfunction()

# Sets the cache variables SAFECU_NVCC and SAFECU_BIN2C, unless the user has.
function(_safecu_find_tools)
  get_filename_component(enabled "${CMAKE_CUDA_COMPILER}" DIRECTORY)
  find_program(SAFECU_NVCC nvcc HINTS ${enabled} ${CUDAToolkit_BIN_DIR} PATHS /usr/local/cuda/bin)
  get_filename_component(beside "${SAFECU_NVCC}" REALPATH)
  get_filename_component(beside "${beside}" DIRECTORY)
  find_program(SAFECU_BIN2C bin2c HINTS "${beside}")
  if(NOT SAFECU_NVCC OR NOT SAFECU_BIN2C)
    message(FATAL_ERROR "safecu_embed_kernels needs the CUDA toolkit's nvcc and bin2c: put them "
      "on PATH, or set SAFECU_NVCC")
  endif()
endfunction()

function(safecu_embed_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" OPTIONS)
  if(CMAKE_VERSION VERSION_LESS 3.20)
    message(FATAL_ERROR "safecu_embed_kernels needs CMake 3.20 or later")
  elseif(NOT TARGET ${target} OR NOT arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "safecu_embed_kernels takes a target, and then at least one source")
  endif()
  # CMake runs a command only for targets of its own folder.
  get_property(home TARGET ${target} PROPERTY SOURCE_DIR)
  if(NOT home STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    message(FATAL_ERROR "safecu_embed_kernels: call it in ${home}, where ${target} is defined")
  endif()
  _safecu_find_tools()
  _safecu_architecture_flags(${target} architectures)
  if(CMAKE_CUDA_HOST_COMPILER)
    list(PREPEND arg_OPTIONS "-ccbin=${CMAKE_CUDA_HOST_COMPILER}")
  endif()

  # nvcc must find its own toolkit's headers, and -I/usr/include would break #include_next.
  string(REGEX REPLACE "[][+.*?^$()|]" "\\\\\\0" toolkit "${SAFECU_CUDA_INCLUDE_DIR}")
  set(includes "$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>")
  set(includes "$<FILTER:${includes},EXCLUDE,^(/usr/include|${toolkit})$>")
  # They go through -imacros, as --pre-include would come after cuda_runtime.h and its assert.
  _safecu_defining_flags(${target} flags)
  string(REGEX MATCHALL "(^|;)-[DU][A-Za-z0-9_]+" overridden "${arg_OPTIONS}")
  list(TRANSFORM overridden REPLACE "^-[DU]" "")
  list(JOIN overridden "," overridden)

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}-kernels")
  file(MAKE_DIRECTORY "${folder}")
  target_include_directories(${target} PRIVATE "${folder}")
  foreach(source IN LISTS arg_UNPARSED_ARGUMENTS)
    get_filename_component(source "${source}" ABSOLUTE)
    get_filename_component(name "${source}" NAME_WLE)
    string(MAKE_C_IDENTIFIER "${name}_fatbin" array)
    set(fatbin "${folder}/${name}.fatbin")
    string(REPLACE " " "\\ " rule "${fatbin}.h") # nvcc writes it into the depfile as it is.
    get_property(taken TARGET ${target} PROPERTY _SAFECU_ARRAYS)
    if(array IN_LIST taken)
      message(FATAL_ERROR "safecu_embed_kernels: two sources of ${target} would be ${array}")
    endif()
    set_property(TARGET ${target} APPEND PROPERTY _SAFECU_ARRAYS ${array})

    add_custom_command(
      OUTPUT "${fatbin}.h"
      BYPRODUCTS "${fatbin}"
      COMMAND "${CMAKE_COMMAND}" "-DHEADER=${fatbin}.definitions.h" "-DEXCEPT=${overridden}"
        -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/safecu-write-definitions.cmake" -- ${flags}
      COMMAND "${SAFECU_NVCC}" -std=c++20 -fatbin ${architectures} "-I$<JOIN:${includes},;-I>"
        "-Xcompiler=-imacros,\"${fatbin}.definitions.h\"" ${arg_OPTIONS}
        -MD -MF "${fatbin}.d" -MT "${rule}" "${source}" -o "${fatbin}"
      COMMAND "${SAFECU_BIN2C}" --const --static --name ${array} "${fatbin}" > "${fatbin}.h"
      DEPENDS "${source}"
      DEPFILE "${fatbin}.d"
      COMMENT "Embedding ${name}.fatbin"
      COMMAND_EXPAND_LISTS VERBATIM)
    target_sources(${target} PRIVATE "${fatbin}.h")
  endforeach()
endfunction()
