safecu_sources += files(
  'compilers.cpp',
  'flags.cpp',
  'link_inputs.cpp',
  'link_thread.cpp',
  'linker.cpp',
  'object_code.cpp',
  'program.cpp',
  'toolkit.cpp',
)
