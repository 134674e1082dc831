# Overlay: shortcuts that change the arithmetic. docs/speed.md has what they gain and cost.
trainer:
  prefer_bf16: true
  frozen_precision: auto
  query_once: true
  diagnostics: false
