# The paper's study of JARVIS-DFT. Without the last line it uses the fast preset.
data: jarvis18
new: jarvis22
target: [e_form, band_gap, bulk_modulus]
preset: paper
