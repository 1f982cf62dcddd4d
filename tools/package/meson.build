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
# nvcc refuses -pthread, and -isystem joined to its folder.
system_libraries = ['-lpthread', '-ldl']
system_folders = cuda_cflags == [] ? [] : [cuda_include_dir]
if bundle_expected
  system_folders += '${includedir}/safecu/bundled'
endif
cflags = ['-I${includedir}']
foreach folder : system_folders
  cflags += ['-isystem', folder.replace(' ', '\\ ')]
endforeach

# Meson's own generator would drop the second -isystem as a duplicate.
configure_file(
  input: 'safecu.pc.in',
  output: 'safecu.pc',
  configuration: {
    'PREFIX': get_option('prefix').replace(' ', '\\ '),
    'INCLUDEDIR': '${prefix}' / get_option('includedir'),
    'LIBDIR': '${prefix}' / get_option('libdir'),
    'VERSION': meson.project_version(),
    'CFLAGS': ' '.join(cflags),
    'LIBS': ' '.join(['-L${libdir}', '-lsafecu'] + (is_shared ? [] : system_libraries)),
    'LIBS_PRIVATE': ' '.join(is_shared ? system_libraries : []),
  },
  install_dir: get_option('libdir') / 'pkgconfig',
  install_tag: 'devel',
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
install_data('safecu-embed-kernels.cmake', 'safecu-write-definitions.cmake',
             install_dir: cmake_dir, install_tag: 'devel')
