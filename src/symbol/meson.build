safecu_sources += files(
  'mangled_name.cpp',
  'mangled_name_parser.cpp',
  'mangled_name_printer.cpp',
  'name_index.cpp',
  'name_index_guess.cpp',
  'name_index_key.cpp',
)
