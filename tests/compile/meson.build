test_sources += files(
  'inputs_test.cpp',
  'launch_test.cpp',
  'linker_test.cpp',
  'object_code_test.cpp',
  'program_test.cpp',
  'toolkit_test.cpp',
)

# Python cannot load a library that was built with a sanitizer.
triton_python = find_program('python3', required: false)
if triton_python.found() and get_option('b_sanitize') == 'none' and get_option('b_staticpic')
  triton_bridge = shared_module('triton_bridge', '../triton/bridge.cpp', dependencies: safecu_dep)
  test('triton', gpu_only, timeout: 300,
       args: [triton_python.full_path(), files('../triton/triton_test.py'), triton_bridge])
endif
