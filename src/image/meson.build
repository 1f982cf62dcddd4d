safecu_sources += files(
  'compression.cpp',
  'cubin.cpp',
  'fatbin.cpp',
  'image.cpp',
  'info.cpp',
  'parts.cpp',
  'ptx.cpp',
  'ptx_symbols.cpp',
  'text.cpp',
)
