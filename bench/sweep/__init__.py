"""Every public feature through each interface, against the library whose interface it has."""
