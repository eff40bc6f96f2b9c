folder = 'nnkit/_core/runtime'
needs = {'openmp': [openmp], 'team': [openmp, tiles, dependency('threads')]}
foreach name : [
  'arrays', 'copies', 'dealing', 'grouping', 'hits', 'lock', 'lookup', 'objects', 'openmp', 'sort',
  'spans', 'team',
]
  py.extension_module(name, name + '.pyx', kwargs: kernel, subdir: folder, dependencies: needs.get(name, []))
  py.install_sources(name + '.pyi', subdir: folder)
endforeach
py.install_sources('__init__.py', 'binding.py', 'growth.py', 'limits.py', 'types.py', subdir: folder)
