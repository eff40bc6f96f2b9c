folder = 'nnkit/_core/metric'
foreach name : [
  'bits', 'centred', 'distance', 'embed', 'formulas', 'offsets', 'pairwise', 'rivals', 'select',
  'silhouette', 'stored', 'symmetry',
]
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', subdir: folder)
