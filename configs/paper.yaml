# The study as the paper's text describes it. Paths start from this file's folder.
data: new_release.parquet
old_ids: old_ids.csv
target: e_form
preset: paper
