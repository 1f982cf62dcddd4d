test_sources += files(
  'array_test.cpp',
  'lifetime_test.cpp',
  'refusals_test.cpp',
  'sampling_test.cpp',
)
