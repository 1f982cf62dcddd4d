test_sources += files(
  'accesses_test.cpp',
  'counted_set_test.cpp',
  'enqueue_test.cpp',
  'pointers_test.cpp',
)
