"""The `table` of metrics, a validated `metric`, and a `dataset` of rows under one."""
