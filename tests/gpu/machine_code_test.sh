#!/usr/bin/env bash
# Checks the kernels' machine code for every architecture: machine_code_test.sh CUOBJDUMP FATBIN
set -euo pipefail
PATH=${1%/*}:$PATH
failed=0
for architecture in sm_80 sm_90 sm_100 sm_120; do
  cuobjdump --dump-sass --gpu-architecture "$architecture" "$2" | awk -v architecture="$architecture" '
    /Function :/ { kernel = $3; kernels[kernel] }
    / (LDL|STL)[. ]/ { ++spills[kernel] }
    / LDG?[.]E[A-Z.]*[.]128/ { ++loads[kernel] }
    / STG?[.]E[A-Z.]*[.]128/ { ++stores[kernel] }
    END {
      for (kernel in kernels) {
        ++count
        printf "%s %s: %d loads and %d stores of 16 bytes, %d accesses to local memory\n",
          architecture, kernel, loads[kernel], stores[kernel], spills[kernel]
        # The decoder of lists only scatters single elements.
        if (spills[kernel] || !loads[kernel] || (!stores[kernel] && kernel != "banyan_decode_chunks")) bad = 1
      }
      exit bad || count != 6
    }' || failed=1
done
exit "$failed"
