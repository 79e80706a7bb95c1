# From no labels, with Quantum ESPRESSO. Paths start from this file's folder. Make the candidates with:
#     alw candidates mp22 --elements Mg,Al,Si --max-sites 4 -o configs/campaigns/candidates.parquet
candidates: candidates.parquet
target: e_form
recipe: qe-pbe
budget: 200
patience: 3
