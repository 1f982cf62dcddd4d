test_sources += files(
  'cache_test.cpp',
  'model_test.cpp',
  'overlap_test.cpp',
  'raw_test.cpp',
  'replay_test.cpp',
  'scratch_test.cpp',
  'splits_test.cpp',
)
