folder = 'nnkit/_core/density'
foreach name : ['borders', 'condense', 'flat', 'given', 'membership', 'scan', 'sparse', 'tree']
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', subdir: folder)
