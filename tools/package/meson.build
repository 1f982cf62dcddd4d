# safecu.pc and the CMake package. Both hand on the CUDA headers and tl::expected.

# Result is part of the ABI. So unless tl::expected is the system's, its header is installed too, in
# a folder of our own where it replaces nobody's.
bundle_expected = expected_include_dir not in ['', '/usr/include', '/usr/local/include']
if bundle_expected
  # install_data() takes only this project's own files.
  configure_file(
    output: 'expected.hpp',
    command: ['cp', expected_include_dir / 'tl/expected.hpp', '@OUTPUT@'],
    install_dir: get_option('includedir') / 'safecu/bundled/tl',
    install_tag: 'devel',
  )
endif

is_shared = get_option('default_library') != 'static'
system_libraries = ['-pthread', '-ldl']

# The library is named by its flags: for the target, Meson would list its dependencies as packages.
import('pkgconfig').generate(
  name: 'safecu',
  description: 'Safe handles over the CUDA driver API',
  libraries: ['-L${libdir}', '-lsafecu'] + (is_shared ? [] : system_libraries),
  libraries_private: is_shared ? system_libraries : [],
  extra_cflags: cuda_cflags + (bundle_expected ? ['-isystem${includedir}/safecu/bundled'] : []),
)

cmake_dir = get_option('libdir') / 'cmake/safecu'
to_prefix = '${CMAKE_CURRENT_LIST_DIR}'
foreach part : cmake_dir.split('/')
  to_prefix += '/..'
endforeach

foreach name : ['safecu-config.cmake', 'safecu-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'ABI_VERSION': abi_version,
      'PREFIX': fs.is_absolute(cmake_dir) ? get_option('prefix') : to_prefix,
      'INCLUDEDIR': get_option('includedir'),
      'LIBDIR': get_option('libdir'),
      'KIND': is_shared ? 'SHARED' : 'STATIC',
      'FILE': is_shared ? 'libsafecu.so.' + abi_version : 'libsafecu.a',
      'BUNDLED': bundle_expected ? 'TRUE' : 'FALSE',
      'CUDA_INCLUDE_DIR': cuda_include_dir,
    },
    install_dir: cmake_dir,
    install_tag: 'devel',
  )
endforeach
