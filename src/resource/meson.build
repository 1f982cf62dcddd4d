safecu_sources += files(
  'callback.cpp',
  'context.cpp',
  'drop.cpp',
  'resource.cpp',
  'stream_state.cpp',
  'timeline.cpp',
  'work.cpp',
)
