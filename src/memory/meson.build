safecu_sources += files(
  'allocate.cpp',
  'allocation.cpp',
  'foreign.cpp',
  'graph_backing.cpp',
  'host_access.cpp',
  'pool.cpp',
  'pool_reuse.cpp',
  'query.cpp',
  'slice.cpp',
  'usage.cpp',
)
