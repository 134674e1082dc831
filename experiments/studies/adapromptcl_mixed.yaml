# The AdaPromptCL paper's mixed shifts and its ablations. Give --data.root, which holds VTAB.
experiments:
  No Refine: {config: "adapromptcl/no_refine_{data}", only: [vtab_19t, vtab_rec10]}
  Avg Merge: {config: "adapromptcl/avg_merge_{data}", only: [vtab_19t, vtab_rec10]}
  AdaPromptCL: adapromptcl_{data}
data:
  vtab_sim25: {}
  vtab_sim50: {}
  vtab_sim75: {}
  vtab_rec2: {}
  vtab_rec5: {}
  vtab_rec10: {}
  vtab_19t: {}
seeds: [1, 2, 3, 4, 5]
notes:
  - The authors released no code for Avg Merge, so its details are this project's.
  - On the Sim streams, the labels in one device's batch compete in the loss. The authors had two
    devices with 64 images each.
published:
  Kim et al., ICML 2024:
    No Refine: {vtab_19t: 31.25, vtab_rec10: 51.80}
    Avg Merge: {vtab_19t: 30.08, vtab_rec10: 52.92}
    AdaPromptCL:
      vtab_sim25: 38.29
      vtab_sim50: 37.92
      vtab_sim75: 37.59
      vtab_rec2: 56.40
      vtab_rec5: 56.86
      vtab_rec10: 54.22
