has_avx_vnni = meson.get_compiler('c').has_argument('-mavxvnni')  # from GCC 11 and Clang 12

# [header, vector bytes, compiler flags] for each instruction set.
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mbmi', '-mbmi2', '-mpopcnt']
  avx512 = ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mavx512vnni']
  instruction_sets = {
    'baseline': ['sse2', 16, []],
    'avx2': ['avx2', 32, avx2],
    'avx512': ['avx512', 64, avx2 + avx512 + ['-mprefer-vector-width=512']],
  }
  if has_avx_vnni
    instruction_sets += {'avxvnni': ['avx2', 32, avx2 + ['-mavxvnni']]}
  endif
elif host_machine.cpu_family() == 'aarch64'
  instruction_sets = {
    'baseline': ['neon', 16, []],
    'dotprod': ['neon', 16, ['-march=armv8.2-a+dotprod']],
  }
else
  error('nnkit has kernels for x86-64 and 64-bit Arm only.')
endif

tile_tables = []
foreach name, settings : instruction_sets
  tile_tables += static_library(
    'tiles_' + name,
    'table.c',
    c_args: settings[2] + [
      '-Wextra',
      '-DTABLE=tiles_' + name,
      '-DISA_NAME="@0@"'.format(name),
      '-DISA_HEADER="isa_@0@.h"'.format(settings[0]),
      '-DVECTOR_BYTES=@0@'.format(settings[1]),
    ],
    gnu_symbol_visibility: 'hidden',
  )
endforeach
