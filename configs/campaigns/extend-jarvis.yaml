# New formation energies for JARVIS-DFT, with its own settings and references.
data: jarvis22
candidates: candidates.parquet
target: e_form
recipe: vasp-jarvis
cost_budget: 2000000
batch: 100
