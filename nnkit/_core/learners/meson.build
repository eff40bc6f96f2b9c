folder = 'nnkit/_core/learners'
foreach name : [
  'donors', 'fills', 'forest_grow', 'forest_score', 'forest_walk', 'reaches', 'spreads', 'votes',
]
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', subdir: folder)
