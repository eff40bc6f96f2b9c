folder = 'nnkit/_core/brute'
foreach name : ['axes', 'nearest', 'places', 'scan', 'screen', 'sorted', 'within']
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', 'survey.py', subdir: folder)
