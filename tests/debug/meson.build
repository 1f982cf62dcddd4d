test_sources += files(
  'names_test.cpp',
  'sanitizer_test.cpp',
  'stream_races_test.cpp',
  'sync_test.cpp',
  'trace_test.cpp',
  'types_test.cpp',
)

profiler = shared_module('profiler', 'profiler.cpp', dependencies: cuda_headers_dep)
test_cpp_args += '-DSAFECU_TEST_PROFILER="@0@"'.format(profiler.full_path())
test_depends += profiler
