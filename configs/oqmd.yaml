# The paper's study of OQMD. The dumps are many gigabytes, and this preset needs a cluster.
data: oqmd14
new: oqmd21
target: [e_form, band_gap]
preset: paper
