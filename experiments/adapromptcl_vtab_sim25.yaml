# AdaPromptCL on VTAB-Sim25: the paper's recipe, which all VTAB streams share.
extends: [adapromptcl_vtab_19t.yaml, data/vtab_sim25.yaml, overlays/batch_mask.yaml]
