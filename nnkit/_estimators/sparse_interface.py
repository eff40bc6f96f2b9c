"""The sparse type that estimators return, which is scikit-learn's to configure."""

from typing import Any

from scipy.sparse import csr_array, csr_matrix, issparse
from sklearn import get_config


def configured(matrix: Any) -> Any:
    """Return a sparse matrix as the CSR type that `sparse_interface` names. An array stays one."""
    if not issparse(matrix):
        return matrix
    # This type narrows the indices to 32 bits where they fit, which most of scikit-learn needs.
    matrix = matrix.tocsr()
    matrix = csr_matrix((matrix.data, matrix.indices, matrix.indptr), matrix.shape)
    return csr_array(matrix) if get_config().get("sparse_interface") == "sparray" else matrix
