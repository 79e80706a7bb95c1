# A campaign that runs anywhere in a minute. EMT is a cheap potential, not DFT.
#     alw campaign configs/campaigns/emt.yaml
candidates: demo
target: e_form
recipe: emt
elements: [Cu, Ag, Au]
budget: 30
test: 5
batch: 8
model: kernel
