# [vector bytes, compiler flags] for each instruction set.
instruction_sets = {'baseline': [16, []]}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mbmi', '-mbmi2', '-mpopcnt']
  avx512 = ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mavx512vnni']
  instruction_sets += {
    'avx2': [32, avx2],
    'avx512': [64, avx2 + avx512 + ['-mprefer-vector-width=512']],
  }
endif

tile_tables = []
foreach name, settings : instruction_sets
  tile_tables += static_library(
    'tiles_' + name,
    'table.c',
    c_args: settings[1] + [
      '-Wextra',
      '-DTABLE=tiles_' + name,
      '-DISA_HEADER="isa_@0@.h"'.format(name),
      '-DVECTOR_BYTES=@0@'.format(settings[0]),
    ],
    gnu_symbol_visibility: 'hidden',
  )
endforeach

tiles = declare_dependency(sources: 'dispatch.c', link_with: tile_tables)
