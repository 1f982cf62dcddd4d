safecu_sources = []
foreach layer : [
  'core', 'driver', 'resource', 'device', 'memory', 'launch', 'graph', 'library', 'compile',
]
  subdir(layer)
endforeach

public_includes = include_directories('../include')
private_includes = include_directories('.')

safecu_lib = library(
  'safecu',
  safecu_sources,
  include_directories: [public_includes, private_includes],
  dependencies: [cuda_headers_dep, expected_dep, threads_dep, dl_dep],
  gnu_symbol_visibility: 'inlineshidden',
  version: meson.project_version(),
  install: true,
)

safecu_dep = declare_dependency(
  link_with: safecu_lib,
  include_directories: public_includes,
  dependencies: [cuda_headers_dep, expected_dep, threads_dep],
)
meson.override_dependency('safecu', safecu_dep)
