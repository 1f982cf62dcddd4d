safecu_sources += files(
  'array.cpp',
  'array_copy.cpp',
  'element_format.cpp',
  'limits.cpp',
  'objects.cpp',
  'sampling.cpp',
  'storage.cpp',
)
