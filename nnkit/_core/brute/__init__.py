"""Search by scanning every point, through the int8 screen where it applies."""
