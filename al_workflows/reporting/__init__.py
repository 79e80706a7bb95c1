"""A finished run as a sentence, a table, a figure and a page."""
