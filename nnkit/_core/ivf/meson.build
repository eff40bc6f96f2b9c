folder = 'nnkit/_core/ivf'
foreach name : ['cells', 'join', 'search']
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', subdir: folder)
