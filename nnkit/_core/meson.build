subdir('simd')

openmp = dependency('openmp', required: get_option('openmp'))
numpy_headers = run_command(
  py, '-c', 'import numpy; print(numpy.get_include())',
  check: true,
).stdout().strip()
c_args = ['-isystem', numpy_headers, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION']

cython_args = [
  '--shared=nnkit._core._cython_shared',
  '-Xboundscheck=' + get_option('boundscheck').to_string('True', 'False'),
  '-Xwraparound=False',
  '-Xcdivision=True',
  '-Xinitializedcheck=False',
  '-Xauto_pickle=False',
]

# Cython's support code, compiled once for all the extensions.
shared_source = custom_target(
  output: '_cython_shared.c',
  command: [meson.get_compiler('cython').cmd_array(), '-3', '--generate-shared=@OUTPUT@'],
)
py.extension_module('_cython_shared', shared_source, subdir: 'nnkit/_core', install: true)

kernel = {
  'c_args': c_args,
  'cython_args': cython_args,
  'include_directories': include_directories('.'),
  'install': true,
}
foreach family : [
  'brute', 'density', 'graphs', 'ivf', 'kdtree', 'kmeans', 'learners', 'linalg', 'linkage', 'lsh',
  'manifold', 'metric', 'runtime', 'sparse',
]
  subdir(family)
endforeach
py.install_sources('__init__.py', subdir: 'nnkit/_core')
