"""The library's one validator: whatever users pass becomes clean input or a clear error."""

from nnkit._validation._blocks import joint_magnitude, measure_block
from nnkit._validation._numbers import as_floats, check_dense, check_unmasked, is_sparse
from nnkit._validation._parameters import (
    check_choice,
    check_count,
    check_flag,
    check_ids,
    check_mask,
    check_positive,
    check_radii,
    check_real,
    check_seed,
    check_share,
    check_team,
)
from nnkit._validation._tables import (
    GREATEST_MAGNITUDE,
    Columns,
    Table,
    as_dense,
    as_sparse,
    check_companion,
    check_magnitude,
    check_table,
)

__all__ = [
    "GREATEST_MAGNITUDE",
    "Columns",
    "Table",
    "as_dense",
    "as_floats",
    "as_sparse",
    "check_choice",
    "check_companion",
    "check_count",
    "check_dense",
    "check_flag",
    "check_ids",
    "check_magnitude",
    "check_mask",
    "check_positive",
    "check_radii",
    "check_real",
    "check_seed",
    "check_share",
    "check_table",
    "check_team",
    "check_unmasked",
    "is_sparse",
    "joint_magnitude",
    "measure_block",
]
