folder = 'nnkit/_core/sparse'
foreach name : ['gather', 'pairwise', 'postings', 'rows', 'scan', 'search', 'silhouette']
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder)
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', subdir: folder)
