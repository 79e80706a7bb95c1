"""Recipes that turn a structure into labels, through atomate2 and Quantum ESPRESSO."""
