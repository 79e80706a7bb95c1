# The paper's study of the Materials Project. mp21 is a stand-in, as `alw datasets mp21` explains;
# mp21-featurized is the paper's own release, without structures.
data: mp18
new: mp21
target: [e_form, band_gap, bulk_modulus]
preset: paper
