safecu_sources += files(
  'compilers.cpp',
  'flags.cpp',
  'link_inputs.cpp',
  'link_thread.cpp',
  'linker.cpp',
  'object_code.cpp',
  'program.cpp',
  'source_text.cpp',
  'toolkit.cpp',
)
