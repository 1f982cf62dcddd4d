project('first', 'cpp', 'cuda', default_options: ['cpp_std=c++20'])

executable('first_program', 'first_program.cu', cuda_args: '-std=c++20',
           dependencies: dependency('safecu'))
