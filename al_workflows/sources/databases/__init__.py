"""JARVIS, the Materials Project and OQMD, by name."""
