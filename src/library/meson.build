safecu_sources += files(
  'compiler_log.cpp',
  'kernel.cpp',
  'library.cpp',
  'load.cpp',
  'occupancy.cpp',
  'runtime.cpp',
)
