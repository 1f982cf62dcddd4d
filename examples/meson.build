# To add an example, write NAME.cpp and add a line to this table with what it needs:
#
#   'kernels'   NAME_kernels.cu is compiled to a fatbin, whose path is the program's one argument.
#               The test driver needs a twin of each kernel: see tests/kernels/meson.build.
#   'runtime'   The program is NAME.cu instead: nvcc compiles it, and it links the CUDA runtime,
#               which cannot run on the test driver. So it is skipped without a GPU.
#   'gpu'       Its kernels have no twins, so it is skipped without a GPU.
#   'long'      It takes a number of steps. All of them run only on a GPU, outside compute-sanitizer.
#   'libNAME'   It links that library of the toolkit, and is left out where that is missing. It
#               is skipped without a GPU too.
#
# Each example is a test, on the test driver or, with `meson test --setup gpu`, on the GPU. It
# checks its own result and exits with 0 if that is right, or with 77 to be skipped.
examples = {
  'decode_loop': ['kernels', 'long'],
  'decoder': ['kernels', 'libcublas'],
  'jacobi': ['kernels'],
  'mixed_capture': ['kernels', 'runtime', 'libcublas'],
  'paged_layer': ['kernels', 'runtime', 'libcublas'],
  'debugging': ['kernels'],
  'compile_and_run': [],
  'device_state': [],
  'first_program': ['runtime'],
  'green_contexts': ['kernels'],
  'growing_buffer': [],
  'kernel_usage': ['kernels'],
  'local_memory': ['kernels'],
  'memory_report': [],
  'occupancy': ['kernels'],
  'pointer_info': [],
  'launch': ['kernels'],
  'quick_start': ['kernels'],
  'replay': ['kernels'],
  'sharing': [],
  'solver': ['kernels'],
  'textures': ['kernels', 'gpu'],
  'views': [],
}

example_fatbin = nvcc_rules['fatbin']
example_fatbin += {
  'command': example_fatbin['command'] + ['-gencode=arch=compute_75,code=compute_75'],
}

foreach name, needs : examples
  sources = name + '.cpp'
  dependencies = [safecu_dep]
  arguments = []
  foreach need : needs
    if need == 'kernels'
      arguments += custom_target(input: name + '_kernels.cu', output: name + '_kernels.fatbin',
                                 build_by_default: true, kwargs: example_fatbin)
    elif need == 'runtime'
      sources = custom_target(input: name + '.cu', output: name + '.o', kwargs: nvcc_object)
      dependencies += cudart_dep
    elif need not in ['gpu', 'long']
      assert(need.startswith('lib'), 'the example @0@ needs "@1@"'.format(name, need))
      dependencies += cpp.find_library(need.substring(3), dirs: cuda_library_dirs,
                                       required: false, disabler: true)
    endif
  endforeach

  program = executable(name, sources, dependencies: dependencies, link_depends: arguments,
                       link_language: 'cpp')
  if not have_test_driver
    continue
  endif
  if 'long' in needs
    test(name + ', whole', gpu_only, args: [program] + arguments, suite: 'long', timeout: 300)
    arguments += '16'
  endif
  needs_gpu = 'gpu' in needs or 'runtime' in needs or 'libcublas' in needs
  test(name, needs_gpu ? gpu_only : with_driver,
       args: (needs_gpu ? [] : [test_driver_dir]) + [program] + arguments,
       depends: test_driver, suite: 'examples', timeout: 300)
endforeach
