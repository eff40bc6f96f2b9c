folder = 'nnkit/_core/kmeans'
foreach name : [
  'centres', 'filter', 'lanes', 'nearest', 'running', 'screened', 'seed', 'sparse', 'swaps',
  'swaps_given', 'swaps_screened',
]
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', subdir: folder)
