safecu_sources += files('mangled_name.cpp', 'mangled_name_parser.cpp', 'mangled_name_printer.cpp')
safecu_sources += files(
  'arguments.cpp',
  'attributes.cpp',
  'call.cpp',
  'config.cpp',
  'fixed_shape.cpp',
  'kernel_state.cpp',
  'local_memory.cpp',
)
