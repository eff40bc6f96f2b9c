"""Finding the step of a pipeline that a plot is about, and the rows as that step sees them."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from nnkit._validation import column_names
from nnkit.plot._inputs import Plane, check_plane, names_of


class Step(NamedTuple):
    """A model, or whatever was given in place of one, and the transformers that come before it."""

    model: Any
    before: list[Any]

    @classmethod
    def of(cls, model: Any, *attributes: str) -> Step:
        """Take the last step that has one of these attributes, or failing that the last of all."""
        steps = _steps(model)
        having = [j for j, step in enumerate(steps) if any(hasattr(step, x) for x in attributes)]
        last = having[-1] if having else len(steps) - 1
        # A sampler has no `transform`, and acts only on the rows to fit.
        return cls(steps[last], [step for step in steps[:last] if hasattr(step, "transform")])

    def rows(self, X: Any) -> Any:
        """Return rows as the model sees them."""
        for step in self.before:
            X = step.transform(X)
        return X

    def plane(self, X: Any) -> Plane:
        """Validate those as points to draw. Their names say that they have been transformed."""
        if not self.before:
            return check_plane(X)
        rows, given = self.rows(X), column_names(X) or names_of(self.before[0]) or ()
        points, last = check_plane(rows, "X, once it is transformed,").points, self.before[-1]
        names = given if len(given) == 2 else ("Column 0", "Column 1")
        if hasattr(last, "embedding_") or hasattr(last, "components_"):
            return Plane(points, (f"{type(last).__name__} 1", f"{type(last).__name__} 2"))
        return Plane(points, tuple(f"{x}, transformed" for x in column_names(rows) or names))

    def drawn(self, X: Any) -> tuple[Plane, bool]:
        """Return X's own points if it has two columns; or else the model's, and True."""
        if not self.before or np.shape(X)[1:] == (2,):
            return check_plane(X), not self.before
        return self.plane(X), True

    def given_rows(self, rows: Any) -> Any:
        """Undo the transformers for rows that the model holds; or return None, if one cannot."""
        for step in self.before[::-1]:
            if not hasattr(step, "inverse_transform"):
                return None
            rows = np.asarray(step.inverse_transform(rows))
        return rows


def _steps(model: Any) -> list[Any]:
    """Return the steps in order, through nested pipelines and a search's best model."""
    model = getattr(model, "best_estimator_", model)
    if not isinstance(model, Pipeline):
        return [model]
    check_is_fitted(model)
    return [x for _, step in model.steps if hasattr(step, "fit") for x in _steps(step)]
