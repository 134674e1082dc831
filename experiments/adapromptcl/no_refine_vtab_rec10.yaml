# AdaPromptCL's No Refine ablation on VTAB-Rec10.
extends: [no_refine_vtab_19t.yaml, ../data/vtab_rec10.yaml]
