folder = 'nnkit/_core/graphs'
foreach name : ['edges', 'mirror', 'walk', 'weights']
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', subdir: folder)
