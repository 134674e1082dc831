# AdaPromptCL on VTAB-Rec2: the paper's recipe, which all VTAB streams share.
extends: [adapromptcl_vtab_19t.yaml, data/vtab_rec2.yaml]
