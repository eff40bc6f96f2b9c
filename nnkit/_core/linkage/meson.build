folder = 'nnkit/_core/linkage'
foreach name : [
  'boruvka',
  'boruvka_remote',
  'boruvka_scan',
  'boruvka_sparse',
  'boruvka_tree',
  'condensed',
  'dendrogram',
  'leaf_order',
  'merging',
  'merging_graph',
  'merging_matrix',
  'merging_scan',
  'merging_sparse',
  'merging_tree',
  'prim',
]
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', subdir: folder)
