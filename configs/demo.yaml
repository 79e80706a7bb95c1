# A quick study of the demo releases, whose labels are EMT, not DFT:
#     alw replay configs/demo.yaml
data: demo
target: bulk_modulus
split: composition
strategies: [prune, rf-uncertainty]
models: [xgb-light]
fractions: [0.05, 0.1, 0.2, 0.5]
name: demo-moduli
