test_driver_sources = files(
  'allocation.cpp',
  'capture.cpp',
  'context.cpp',
  'core.cpp',
  'device.cpp',
  'dispatch.cpp',
  'errors.cpp',
  'executable.cpp',
  'function.cpp',
  'graph.cpp',
  'green.cpp',
  'image.cpp',
  'ipc.cpp',
  'launch.cpp',
  'library.cpp',
  'memory.cpp',
  'node.cpp',
  'patch.cpp',
  'pool.cpp',
  'ptx.cpp',
  'schedule.cpp',
  'stream.cpp',
  'task.cpp',
  'textures.cpp',
  'twins.cpp',
  'update.cpp',
  'views.cpp',
  'virtual_memory.cpp',
)

test_driver_module = shared_module(
  'test_driver',
  test_driver_sources,
  twin_sources,
  include_directories: [test_includes, private_includes],
  dependencies: [cuda_headers_dep, threads_dep],
  cpp_args: ['-Wno-unknown-pragmas', '-Wno-psabi'],  # The twins include CUDA sources.
  link_args: '-Wl,-soname,libcuda.so.1',
  gnu_symbol_visibility: 'inlineshidden',
  build_by_default: false,
)

# Meson puts the folder of a library that a test depends on in that test's LD_LIBRARY_PATH, which
# would hide the real driver from the gpu setup. It does not do so for a copy.
test_driver = custom_target(
  input: test_driver_module,
  output: 'libcuda.so.1',
  command: ['cp', '--remove-destination', '@INPUT@', '@OUTPUT@'],
  build_by_default: true,
)
test_driver_dir = meson.current_build_dir()
with_driver = find_program('with-driver')
