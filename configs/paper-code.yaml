# The study of JARVIS-DFT with the model settings of the authors' code, where it differs from their text.
data: jarvis18
new: jarvis22
target: e_form
preset: paper
models:
  - &xgb {name: xgb, label: xgb-code, params: {learning_rate: 0.25, reg_alpha: 0.1, reg_lambda: 0.01}}
  - &rf {name: rf, label: rf-code, params: {max_features: 0.33334}}
strategies:
  - prune
  - {name: qbc, committee: [*rf, *xgb]}
  - {name: rf-uncertainty, guide: *rf}
  - xgb-uncertainty
