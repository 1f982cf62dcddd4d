test_support = static_library(
  'test_support',
  'allocations.cpp',
  'child.cpp',
  'latch.cpp',
  'listener.cpp',
  'main.cpp',
  'raw.cpp',
  'test.cpp',
  cpp_args: [
    '-DSAFECU_TEST_KERNELS_DIR="@0@"'.format(test_kernels_dir),
    '-DSAFECU_TEST_DRIVER_DIR="@0@"'.format(test_driver_dir),
  ],
  dependencies: test_dep,
)
