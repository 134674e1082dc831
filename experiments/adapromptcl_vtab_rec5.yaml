# AdaPromptCL on VTAB-Rec5: the paper's recipe, which all VTAB streams share.
extends: [adapromptcl_vtab_19t.yaml, data/vtab_rec5.yaml]
