project(
  'safecu',
  'cpp',
  version: '0.2.0',
  meson_version: '>=1.0.0',
  default_options: [
    'cpp_std=c++20',
    'buildtype=release',
    'warning_level=3',
    'default_library=static',
  ],
)

fs = import('fs')
cpp = meson.get_compiler('cpp')
add_project_arguments('-Wshadow', '-Wconversion', '-Wno-sign-conversion', language: 'cpp')

# Only the toolkit's headers are needed: dependency('cuda') would link the runtime.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
cuda_include_dir = get_option('toolkit_include_dir')
if nvcc.found()
  nvcc_path = run_command('realpath', nvcc.full_path(), check: true).stdout().strip()
  cuda_root = fs.parent(fs.parent(nvcc_path))
  if cuda_include_dir == ''
    cuda_include_dir = cuda_root / 'include'
  endif
endif
if not fs.is_file(cuda_include_dir / 'cuda.h')
  error('safecu needs the CUDA toolkit, 12.4 or later: put its nvcc on PATH, or name the folder',
        'that holds cuda.h with -Dtoolkit_include_dir=DIR')
endif
cuda_cflags = cuda_include_dir == '/usr/include' ? [] : ['-isystem' + cuda_include_dir]
cuda_headers_dep = declare_dependency(compile_args: cuda_cflags)

expected_dep = dependency(
  'tl-expected',
  modules: 'tl::expected',
  fallback: ['tl-expected', 'tl_expected_dep'],
)
# Its folder, for nvcc and the install. Of a CMake package, only the compiler can tell it.
if expected_dep.type_name() == 'internal'
  expected_include_dir = expected_dep.get_variable('includedir', default_value: '')
else
  expected_depfile = meson.current_build_dir() / 'tl-expected.d'
  cpp.check_header('tl/expected.hpp', dependencies: expected_dep, required: true,
                   args: ['-MD', '-MF', expected_depfile])
  expected_include_dir = run_command(
    'sed', '-nE', 's|^(.*[^\\])? (/.*)/tl/expected[.]hpp.*|\\2|; T; s|\\\\ | |g; p',
    expected_depfile, check: true,
  ).stdout().strip()
endif
threads_dep = dependency('threads')
dl_dep = cpp.find_library('dl', required: false)

subdir('include/safecu')
subdir('src')
subdir('tools/package')

if meson.is_subproject()
  subdir_done()
endif

subdir('tools')
subdir('tests')
if get_option('examples').require(nvcc.found(), error_message: 'the examples need nvcc').allowed()
  subdir('examples')
endif
subdir('benchmarks')
subdir('tools/info')
subdir('docs')
