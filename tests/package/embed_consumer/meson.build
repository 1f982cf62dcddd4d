project('app', 'cpp', default_options: ['cpp_std=c++20'])

fatbin = custom_target(
  input: 'kernels.cu', output: 'kernels.fatbin', depfile: 'kernels.d',
  command: ['nvcc', '-std=c++20', '-fatbin', '-arch=all-major', '-MD', '-MF', '@DEPFILE@',
            '@INPUT@', '-o', '@OUTPUT@'],
)
header = custom_target(
  input: fatbin, output: 'kernels.fatbin.h', capture: true,
  command: ['bin2c', '--const', '--static', '--name', 'kernels_fatbin', '@INPUT@'],
)
executable('app', 'main.cpp', header, dependencies: dependency('safecu'))
