project(
  'nnkit',
  'c',
  version: '0.2.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.10.1',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

# MSVC has no vector types, and GCC misaligns AVX values on Windows's stack.
if host_machine.system() == 'windows' and meson.get_compiler('c').get_id() != 'clang'
  error('On Windows, install a wheel of nnkit, or build it with Clang: set CC=clang.')
endif

add_project_arguments(
  '-ffp-contract=off',  # a fused multiply-add would change the canonical distance
  '-fno-math-errno',
  '-fno-strict-aliasing',
  language: 'c',
)

# Meson has no patterns with which to leave out bytecode.
excluded = ['_core', '__pycache__']
list_folders = 'import glob; print(*glob.glob("**/", root_dir="nnkit", recursive=True))'
foreach folder : run_command(py, '-c', list_folders, check: true).stdout().split()
  excluded += folder / '__pycache__'
endforeach
install_subdir('nnkit', install_dir: py.get_install_dir(), exclude_directories: excluded)
subdir('nnkit/_core')
