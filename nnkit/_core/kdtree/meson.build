folder = 'nnkit/_core/kdtree'
foreach name : [
  'build', 'histogram', 'nearest', 'pairs', 'points', 'search', 'single', 'update', 'upward',
  'within',
]
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', subdir: folder)
