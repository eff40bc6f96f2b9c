"""Everything that differs between operating systems and processors."""
