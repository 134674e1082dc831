# Overlay: shortcuts that change the arithmetic. docs/speed.md has what they gain and cost.
trainer:
  query_once: true
  diagnostics: false
