# AdaPromptCL on VTAB-Sim50: the paper's recipe, which all VTAB streams share.
extends: [adapromptcl_vtab_19t.yaml, data/vtab_sim50.yaml, overlays/batch_mask.yaml]
