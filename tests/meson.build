# The test driver, the test kernels and the test program. Other folders may use:
#
#   nvcc_rules       custom_target(input: 'a.cu', output: 'a.fatbin', kwargs: nvcc_rules['fatbin'])
#   have_test_driver whether the next three exist
#   test_driver      the target that makes libcuda.so.1, in the folder test_driver_dir
#   with_driver      test('a', with_driver, args: [test_driver_dir, a], depends: test_driver) runs
#                    on the test driver, and under `meson test --setup gpu` on the real one
#   have_tests       whether the test program is built

# The test driver reads only uncompressed images. Its devices are sm_90 and sm_80.
nvcc_rules = {}
foreach form, flags : {
  'fatbin': ['-fatbin', '-gencode=arch=compute_80,code=[sm_80,compute_80]',
             '-gencode=arch=compute_90,code=[sm_90,compute_90]', '-Xfatbin=-compress=false'],
  'fatbin90': ['-fatbin', '-gencode=arch=compute_90,code=[sm_90,compute_90]',
               '-Xfatbin=-compress=false'],
  'ptx': ['-ptx', '-arch=compute_80'],
  'cubin': ['-cubin', '-arch=sm_90'],
}
  nvcc_rules += {form: {
    'command': [nvcc, '-std=c++17', flags, '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'],
    'depfile': '@PLAINNAME@.' + form + '.d',
  }}
endforeach

tests_option = get_option('tests').require(nvcc.found(), error_message: 'the tests need nvcc')
have_test_driver = tests_option.allowed()
have_tests = false
if not have_test_driver
  subdir_done()
endif

add_test_setup('gpu', env: {'SAFECU_TEST_GPU': '1'}, timeout_multiplier: 3)

test_includes = include_directories('.')
subdir('kernels')
subdir('test_driver')

# Some distributions ship doctest's header with nothing that describes it.
if (get_option('wrap_mode') != 'forcefallback'
    and cpp.has_header('doctest/doctest.h'))
  doctest_dep = declare_dependency()
else
  doctest_dep = dependency('doctest', required: tests_option, allow_fallback: true,
                           include_type: 'system')
endif
have_tests = doctest_dep.found()
if not have_tests
  subdir_done()
endif

test_dep = declare_dependency(
  compile_args: '-DDOCTEST_CONFIG_SUPER_FAST_ASSERTS',
  include_directories: [test_includes, public_includes, private_includes],
  dependencies: [doctest_dep, cuda_headers_dep, expected_dep, threads_dep, dl_dep],
)
subdir('support')

# Python cannot load a library that was built with a sanitizer.
test_python = find_program('python3', required: false)
can_load_in_python = (test_python.found() and get_option('b_sanitize') == 'none'
                      and get_option('b_staticpic'))

# A layer's meson.build adds to test_sources, test_cpp_args and test_depends. Its cases are in the
# TEST_SUITE of the layer's name. Each is a target, so a unity file holds only one layer's tests.
test_depends = [test_driver, test_kernels]
test_layers = [
  'core', 'debug', 'driver', 'resource', 'device', 'memory', 'launch', 'operation', 'graph', 'replay',
  'library', 'view', 'texture', 'compile',
]
test_libraries = [test_support]
foreach layer : test_layers
  test_sources = []
  test_cpp_args = []
  subdir(layer)
  test_libraries += static_library(layer + '_tests', test_sources, cpp_args: test_cpp_args,
                                   dependencies: test_dep)
endforeach

# A shared library hides the internals that the tests use, so then its objects are linked. A static
# one is linked whole, since Meson 1.0 miscounts objects where unity_size divides the sources evenly.
library_objects = []
if get_option('default_library') == 'static'
  test_libraries += safecu_lib
else
  library_objects = safecu_lib.extract_all_objects(recursive: true)
endif

test_program = executable(
  'safecu-tests',
  objects: library_objects,
  link_whole: test_libraries,
  link_depends: test_depends,
  link_language: 'cpp',
  dependencies: test_dep,
)

foreach layer : test_layers
  test(layer, test_program, args: '--test-suite=' + layer, depends: test_depends, timeout: 300)
endforeach
# A case with a mistyped suite, or with none, would otherwise never run.
test('other', test_program, args: '--test-suite-exclude=' + ','.join(test_layers),
     depends: test_depends, timeout: 300)
subdir('headers')
subdir('interop')
subdir('trust')
