"""Time and peak memory at ten times the usual rows."""
