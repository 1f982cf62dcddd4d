test_sources += files(
  'capture_test.cpp',
  'controls_test.cpp',
  'fixture.cpp',
  'graphs_test.cpp',
  'kernels_test.cpp',
  'opening_test.cpp',
  'streams_test.cpp',
  'strictness_test.cpp',
)
test_cpp_args += '-DSAFECU_TEST_STUB_DRIVER="@0@"'.format(cuda_root / 'lib64/stubs/libcuda.so')
