# A program of its own: these use only the public interface, and run for longer than other suites.
trust_program = executable(
  'safecu-trust-tests',
  'graph_calls.cpp',
  'graph_calls_test.cpp',
  'graph_scenarios.cpp',
  'injection_test.cpp',
  'memory_scenarios.cpp',
  'nesting_scenarios.cpp',
  'random_test.cpp',
  'replay_scenarios.cpp',
  'stream_scenarios.cpp',
  'texture_scenarios.cpp',
  'world.cpp',
  'world_graphs.cpp',
  'world_textures.cpp',
  link_whole: test_support,
  link_depends: [test_driver, test_kernels],
  dependencies: [test_dep, safecu_dep],
)

foreach suite : ['injection', 'random']
  test(suite, trust_program, args: '--test-suite=' + suite, timeout: 600)
endforeach
