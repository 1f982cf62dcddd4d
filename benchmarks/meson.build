benchmarks_option = get_option('benchmarks').require(
  nvcc.found(), error_message: 'the benchmarks need nvcc',
)
benchmark_dep = dependency('benchmark', required: benchmarks_option)
if not benchmark_dep.found()
  subdir_done()
endif

benchmark_kernels = custom_target(input: 'kernels.cu', output: 'kernels.fatbin',
                                  kwargs: nvcc_rules['fatbin'])
decoder_dep = []
benchmark_cublas = cpp.find_library('cublas', dirs: cuda_library_dirs, required: false)
if benchmark_cublas.found()
  decoder_kernels = custom_target(input: '../examples/decoder_kernels.cu', output: 'decoder.fatbin',
                                  kwargs: nvcc_rules['fatbin'])
  decoder_dep = declare_dependency(
    sources: ['replay_decoder.cpp', decoder_kernels],
    compile_args: '-DSAFECU_DECODER_KERNELS="@0@"'.format(decoder_kernels.full_path()),
    dependencies: benchmark_cublas,
  )
endif
benchmark_program = executable(
  'safecu-benchmarks',
  'comparison.cpp',
  'defaults.cpp',
  'graph_building.cpp',
  'graph_steps.cpp',
  'growth.cpp',
  'job.cpp',
  'main.cpp',
  'memory_kinds.cpp',
  'program_cache.cpp',
  'queries.cpp',
  'raw.cpp',
  'replay_overlap.cpp',
  'replay_steps.cpp',
  'stream_work.cpp',
  custom_target(input: 'kernels.cu', output: 'kernels.o', kwargs: nvcc_object),
  cpp_args: get_option('optimization') in ['2', '3'] ? [] : ['-DSAFECU_LIBRARY_NOT_OPTIMIZED'],
  include_directories: [private_includes, include_directories('../tests')],
  dependencies: [safecu_dep, benchmark_dep, cudart_dep, decoder_dep],
  link_depends: benchmark_kernels,
  # As most users compile their own code. The library keeps the build's level.
  override_options: ['optimization=2'],
)

# Choose some with: meson test --benchmark --test-args=--benchmark_filter=REGEX
benchmark(
  'comparisons',
  benchmark_program,
  args: [benchmark_kernels, '--benchmark_out=' + meson.current_build_dir() / 'results.json'],
  verbose: true,
  timeout: 600,
)

if have_test_driver
  test('benchmarks', with_driver,
       args: [test_driver_dir, benchmark_program, benchmark_kernels, '--check'],
       depends: test_driver, suite: 'benchmarks', timeout: 300)
endif
