# AdaPromptCL's Avg Merge ablation on VTAB-Rec10.
extends: [avg_merge_vtab_19t.yaml, ../data/vtab_rec10.yaml]
