# A test program of its own, since only it links the CUDA runtime. It needs a GPU, and leaves out the
# cases of a library that is missing.
interop_dependencies = [test_dep, safecu_dep, cudart_dep]
foreach name, header : {'cublas': 'cublas_v2.h', 'nccl': 'nccl.h'}
  found = cpp.find_library(name, dirs: cuda_library_dirs, required: false)
  if found.found() and cpp.has_header(header, dependencies: cuda_headers_dep)
    interop_dependencies += declare_dependency(compile_args: '-DSAFECU_TEST_' + name.to_upper(),
                                               dependencies: found)
  endif
endforeach

interop_program = executable(
  'safecu-interop-tests',
  'interop_test.cpp',
  '../graph/rig.cpp',
  custom_target(input: 'kernels.cu', output: 'kernels.o', kwargs: nvcc_object),
  link_whole: test_support,
  link_depends: test_kernels,
  dependencies: interop_dependencies,
)

# NCCL opens sockets even for one rank.
test('interop', gpu_only, args: interop_program, env: {'NCCL_SOCKET_IFNAME': 'lo'}, timeout: 300)
