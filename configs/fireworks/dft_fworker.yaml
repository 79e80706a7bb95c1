# Takes the DFT calculations.
name: dft
category: dft
query: "{}"
