# AdaPromptCL's Avg Merge ablation on VTAB-Rec10.
extends: ../adapromptcl_vtab_rec10.yaml
model:
  init_args:
    callbacks:
      refinement:
        merge: average
