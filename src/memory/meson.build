safecu_sources += files(
  'allocate.cpp',
  'allocation.cpp',
  'fill.cpp',
  'pool.cpp',
  'pool_reuse.cpp',
  'query.cpp',
  'transfer.cpp',
  'usage.cpp',
)
