safecu_sources += files(
  'batcher.cpp',
  'executable.cpp',
  'executable_state.cpp',
  'footprint.cpp',
  'instance.cpp',
  'instantiate.cpp',
  'launch_order.cpp',
  'native_executable.cpp',
  'node_table.cpp',
  'patcher.cpp',
  'sender.cpp',
  'update_rules.cpp',
)
