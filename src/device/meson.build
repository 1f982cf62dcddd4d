safecu_sources += files(
  'device.cpp',
  'event.cpp',
  'green_context.cpp',
  'ipc_descriptor.cpp',
  'ipc_socket.cpp',
  'lease.cpp',
  'properties.cpp',
  'stream.cpp',
)
