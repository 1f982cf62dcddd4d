safecu_sources = []
foreach layer : [
  'core', 'debug', 'symbol', 'image', 'driver', 'resource', 'device', 'memory', 'launch', 'operation',
  'graph', 'executable', 'replay', 'library', 'view', 'texture', 'compile',
]
  subdir(layer)
endforeach

public_includes = include_directories('../include')
private_includes = include_directories('.')

# Before 1.0, each minor release may break the ABI. None breaks a program that is built again.
abi_version = version_parts[0] == '0' ? '0.' + version_parts[1] : version_parts[0]
exports_map = meson.project_source_root() / 'tools/package/exports.map'

# One of g++'s unique symbols would keep a shared object that links safecu from being unloaded.
unloadable_args = cpp.get_supported_arguments('-fno-gnu-unique')

safecu_lib = library(
  'safecu',
  safecu_sources,
  cpp_args: unloadable_args,
  include_directories: [public_includes, private_includes],
  dependencies: [cuda_headers_dep, expected_dep, threads_dep, dl_dep],
  gnu_symbol_visibility: 'inlineshidden',
  link_args: '-Wl,--version-script=' + exports_map,
  link_depends: exports_map,
  version: meson.project_version(),
  soversion: abi_version,
  install: true,
)

safecu_dep = declare_dependency(
  link_with: safecu_lib,
  include_directories: public_includes,
  dependencies: [cuda_headers_dep, expected_dep, threads_dep],
)
meson.override_dependency('safecu', safecu_dep)
