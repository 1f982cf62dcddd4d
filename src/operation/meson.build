safecu_sources += files(
  'argument_editor.cpp',
  'fill.cpp',
  'fixed_attributes.cpp',
  'holdings.cpp',
  'launch.cpp',
  'operation.cpp',
  'operation_table.cpp',
  'recorder.cpp',
  'stream_work.cpp',
  'transfer.cpp',
  'work.cpp',
)
