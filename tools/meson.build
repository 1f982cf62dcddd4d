# What the tests, examples and benchmarks need to build programs that use the CUDA runtime:
#
#   nvcc_object        custom_target(input: 'a.cu', output: 'a.o', kwargs: nvcc_object) compiles
#                      host and device code that may include safecu's headers
#   cudart_dep         the runtime, which only such programs link
#   cuda_library_dirs  where the toolkit's other libraries are
#   gpu_only           test('a', gpu_only, args: a) runs only under `meson test --setup gpu`

gpu_only = find_program('lib/gpu-only')

# -I/usr/include would come before the compiler's own folders, and break its #include_next.
safecu_include_flags = [
  '-I' + meson.project_source_root() / 'include',
  '-I' + meson.project_build_root() / 'include',
]
if expected_include_dir not in ['', '/usr/include']
  safecu_include_flags += ['-isystem', expected_include_dir]
endif

nvcc_object = {
  'command': [nvcc, '-std=c++20', '-c', '-arch=compute_80', '-Xcompiler=-fPIC',
              safecu_include_flags, '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'],
  'depfile': '@PLAINNAME@.o.d',
}

cuda_library_dirs = nvcc.found() ? [cuda_root / 'lib64', cuda_root / 'lib'] : []
cudart_dep = [
  cpp.find_library('cudart_static', dirs: cuda_library_dirs, required: false, disabler: true),
  cpp.find_library('rt', required: false),
  dl_dep,
]
