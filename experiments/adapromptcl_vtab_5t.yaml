# AdaPromptCL on VTAB-5T: the paper's recipe, which all VTAB streams share.
extends: [adapromptcl_vtab_19t.yaml, data/vtab_5t.yaml]
