test_sources += files('strided_test.cpp', 'tensor_map_test.cpp', 'value_test.cpp')

if not cpp.has_header('dlpack/dlpack.h')
  subdir_done()
endif
test_sources += files('dlpack_test.cpp')

if can_load_in_python and cpp.has_header_symbol('dlpack/dlpack.h', 'DLPACK_MAJOR_VERSION')
  dlpack_bridge = shared_module('dlpack_bridge', 'dlpack_bridge.cpp', dependencies: safecu_dep)
  test('dlpack', gpu_only, timeout: 300,
       args: [test_python.full_path(), files('dlpack_test.py'), dlpack_bridge])
endif
