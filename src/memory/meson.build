safecu_sources += files(
  'address_index.cpp',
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
