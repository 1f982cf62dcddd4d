safecu_sources += files(
  'arguments.cpp',
  'attributes.cpp',
  'call.cpp',
  'config.cpp',
  'fixed_shape.cpp',
  'kernel_state.cpp',
  'local_memory.cpp',
)
