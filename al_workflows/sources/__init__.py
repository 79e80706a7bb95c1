"""Files, named releases and Python objects, to and from tables of materials."""
