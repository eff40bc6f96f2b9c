"""Linear algebra that estimators share."""
