# AdaPromptCL's Avg Merge ablation on VTAB-19T.
extends: ../adapromptcl_vtab_19t.yaml
model:
  init_args:
    callbacks:
      refinement:
        merge: average
