# AdaPromptCL on VTAB-Sim75: the paper's recipe, which all VTAB streams share.
extends: [adapromptcl_vtab_19t.yaml, data/vtab_sim75.yaml, overlays/batch_mask.yaml]
