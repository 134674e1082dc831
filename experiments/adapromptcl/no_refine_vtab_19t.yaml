# AdaPromptCL's No Refine ablation on VTAB-19T.
extends: ../adapromptcl_vtab_19t.yaml
model:
  init_args:
    callbacks:
      refinement: null
