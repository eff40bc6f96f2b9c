"""The inverted file: a `partition` into cells, their coded `lists`, and a search's `tuning`."""
