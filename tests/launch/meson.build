test_sources += files(
  'arguments_test.cpp',
  'config_test.cpp',
  'limits_test.cpp',
  'mangled_name_test.cpp',
)
test_depends += custom_target(input: 'mangled_name_kernels.cu', output: 'mangled_name_kernels.ptx',
                              kwargs: nvcc_rules['ptx'])
