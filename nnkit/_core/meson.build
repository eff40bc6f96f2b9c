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

kernels = [
  '_bandwidths',
  '_blocks',
  '_boruvka',
  '_boruvka_remote',
  '_boruvka_scan',
  '_boruvka_tree',
  '_brute_nearest',
  '_brute_scan',
  '_brute_within',
  '_cells',
  '_copies',
  '_dbscan_scan',
  '_dbscan_tree',
  '_dendrogram',
  '_embed',
  '_forest_grow',
  '_forest_score',
  '_hits',
  '_hyperplanes',
  '_ica',
  '_kdtree_build',
  '_kdtree_nearest',
  '_kdtree_points',
  '_kdtree_search',
  '_kdtree_update',
  '_kdtree_within',
  '_kmeans_centres',
  '_kmeans_filter',
  '_kmeans_screened',
  '_kmeans_seed',
  '_kmeans_sparse',
  '_layout',
  '_lock',
  '_lsh_query',
  '_lsh_tables',
  '_merging',
  '_merging_matrix',
  '_merging_scan',
  '_merging_tree',
  '_metric',
  '_moments',
  '_nmf',
  '_openmp',
  '_pairwise',
  '_products',
  '_repulsion',
  '_runtime',
  '_screen',
  '_select',
  '_silhouette',
  '_sparse_pairwise',
  '_sparse_products',
  '_sparse_rows',
  '_sparse_scan',
  '_sparse_search',
  '_votes',
]
dependencies = {'_openmp': [openmp], '_runtime': [openmp, tiles, dependency('threads')]}
foreach name : kernels
  py.extension_module(
    name,
    name + '.pyx',
    c_args: c_args,
    cython_args: cython_args,
    dependencies: dependencies.get(name, []),
    subdir: 'nnkit/_core',
    install: true,
  )
  py.install_sources(name + '.pyi', subdir: 'nnkit/_core')
endforeach

py.install_sources(
  '__init__.py', '_binding.py', '_growth.py', '_limits.py', '_types.py',
  subdir: 'nnkit/_core',
)
