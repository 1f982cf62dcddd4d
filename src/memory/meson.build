safecu_sources += files(
  'allocate.cpp',
  'allocation.cpp',
  'host_access.cpp',
  'pool.cpp',
  'pool_reuse.cpp',
  'query.cpp',
  'slice.cpp',
  'usage.cpp',
)
