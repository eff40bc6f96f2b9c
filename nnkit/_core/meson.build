families = {
  'brute': ['axes', 'nearest', 'places', 'scan', 'screen', 'sorted', 'within'],
  'density': ['borders', 'condense', 'flat', 'given', 'membership', 'scan', 'sparse', 'tree'],
  'graphs': ['edges', 'mirror', 'walk', 'weights'],
  'ivf': ['cells', 'join', 'search'],
  'kdtree': [
    'build', 'histogram', 'nearest', 'pairs', 'points', 'search', 'single', 'update', 'upward',
    'within',
  ],
  'kmeans': [
    'centres', 'filter', 'lanes', 'nearest', 'running', 'screened', 'seed', 'sparse', 'swaps',
    'swaps_given', 'swaps_screened',
  ],
  'learners': [
    'donors', 'fills', 'forest_grow', 'forest_score', 'forest_walk', 'reaches', 'spreads', 'votes',
  ],
  'linalg': [
    'blocks', 'ica', 'moments', 'moving', 'nmf', 'polar', 'products', 'projection', 'rank_one',
    'secular', 'sparse_products', 'sparse_projection', 'tridiagonal',
  ],
  'linkage': [
    'boruvka', 'boruvka_remote', 'boruvka_scan', 'boruvka_sparse', 'boruvka_tree', 'condensed',
    'dendrogram', 'leaf_order', 'merging', 'merging_graph', 'merging_matrix', 'merging_scan',
    'merging_sparse', 'merging_tree', 'prim',
  ],
  'lsh': ['hyperplanes', 'query', 'tables'],
  'manifold': ['bandwidths', 'layout', 'repulsion', 'settle'],
  'metric': [
    'bits', 'centred', 'distance', 'embed', 'formulas', 'offsets', 'pairwise', 'rivals', 'select',
    'silhouette', 'stored', 'symmetry',
  ],
  'runtime': [
    'arrays', 'copies', 'dealing', 'grouping', 'hits', 'lock', 'lookup', 'objects', 'openmp',
    'sort', 'spans', 'steady', 'team',
  ],
  'sparse': ['gather', 'pairwise', 'postings', 'rows', 'scan', 'search', 'silhouette'],
}
python_sources = [
  '__init__.py', 'brute/survey.py', 'runtime/growth.py', 'runtime/types.py', 'system/__init__.py',
  'system/files.py', 'system/forks.py', 'system/limits.py', 'system/loading.py', 'system/windows.py',
]

subdir('simd')

openmp = dependency('openmp', required: get_option('openmp'))
system = declare_dependency(
  sources: 'system/cpu.c',
  compile_args: has_avx_vnni ? ['-DHAVE_AVX_VNNI'] : [],
  link_with: tile_tables,
  dependencies: dependency('threads'),
)
needs = {'runtime/openmp': [openmp], 'runtime/team': [openmp, system]}

numpy_headers = meson.get_external_property('numpy_headers', '')  # for a cross build
if numpy_headers == ''
  numpy_headers = run_command(
    py, '-c', 'import numpy; print(numpy.get_include())',
    check: true,
  ).stdout().strip()
endif
c_args = ['-isystem', numpy_headers, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION']

builder = find_program('python', 'python3', native: true)
directives = ['-3', '-Xfreethreading_compatible=True']
cython_args = directives + [
  '--fast-fail',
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
  command: [builder, '-m', 'cython', directives, '--generate-shared=@OUTPUT@'],
)
py.extension_module('_cython_shared', shared_source, subdir: 'nnkit/_core', install: true)

foreach family, names : families
  sources = []
  outputs = []
  foreach name : names
    sources += family / name + '.pyx'
    outputs += f'@family@.@name@.c'
    python_sources += family / name + '.pyi'
  endforeach
  python_sources += family / '__init__.py'
  translated = custom_target(
    family,
    input: sources,
    output: outputs,
    depfile: family + '.d',
    command: [builder, files('translate.py'), '@DEPFILE@', '@INPUT@', cython_args],
  )
  foreach i : range(names.length())
    py.extension_module(
      names[i],
      translated[i],
      c_args: c_args,
      dependencies: needs.get(family / names[i], []),
      include_directories: family,
      build_subdir: family + '.modules',  # some names are in several families
      subdir: 'nnkit/_core' / family,
      install: true,
    )
  endforeach
endforeach
py.install_sources(python_sources, subdir: 'nnkit/_core', preserve_path: true)
