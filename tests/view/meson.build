test_sources += files('strided_test.cpp', 'tensor_map_test.cpp', 'value_test.cpp')

dlpack_dep = dependency('dlpack', modules: 'dlpack::dlpack', required: false, include_type: 'system')
if not dlpack_dep.found() and not cpp.has_header('dlpack/dlpack.h')
  subdir_done()
endif
test_sources += files('dlpack_test.cpp')
test_dependencies += dlpack_dep

if can_load_in_python and cpp.has_header_symbol('dlpack/dlpack.h', 'DLPACK_MAJOR_VERSION',
                                                dependencies: dlpack_dep)
  dlpack_bridge = shared_module('dlpack_bridge', 'dlpack_bridge.cpp',
                                dependencies: [safecu_dep, dlpack_dep])
  test('dlpack', gpu_only, timeout: 300,
       args: [test_python.full_path(), files('dlpack_test.py'), dlpack_bridge])
endif
