folder = 'nnkit/_core/linalg'
foreach name : [
  'blocks', 'ica', 'moments', 'moving', 'nmf', 'polar', 'products', 'projection', 'rank_one',
  'secular', 'sparse_products', 'sparse_projection', 'tridiagonal',
]
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', subdir: folder)
