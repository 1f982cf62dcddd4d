test_sources += files(
  'cache_test.cpp',
  'device_runtime_test.cpp',
  'host_inputs_test.cpp',
  'inputs_test.cpp',
  'launch_test.cpp',
  'linker_test.cpp',
  'object_code_test.cpp',
  'program_test.cpp',
  'toolkit_test.cpp',
)

if can_load_in_python
  triton_bridge = shared_module('triton_bridge', '../triton/bridge.cpp', dependencies: safecu_dep)
  test('triton', gpu_only, timeout: 300,
       args: [test_python.full_path(), files('../triton/triton_test.py'), triton_bridge])
endif
