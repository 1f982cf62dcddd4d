project('consumer', 'cpp', default_options: ['cpp_std=c++20'])

executable('quick_start', 'quick_start.cpp', dependencies: dependency('safecu'))
