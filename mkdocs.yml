site_name: cl-lightning
site_description: Rehearsal-free continual learning on a frozen pretrained ViT
use_directory_urls: false # so that site/index.html opens without a server
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
extra_css: [tables.css]
hooks: [docs/generate/hooks.py]
exclude_docs: |
  /generate/
  /results/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [griffe_sphinx] # reads the "#:" comments of attributes
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            members_order: source
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
nav:
  - Home: index.md
  - installation.md
  - concepts.md
  - Paths:
      - reproduce.md
      - writing-a-method.md
      - tutorial.md
      - notebook.md
  - Evidence:
      - methods.md
      - results.md
      - papers.md
      - verified.md
      - reference/published.md
  - Methods:
      - slow-lora.md
      - evoprompt.md
      - hide-prompt.md
      - adapromptcl.md
      - meat.md
      - baselines.md
      - clip.md
      - photos.md
  - Guides:
      - configuration.md
      - data.md
      - streams.md
      - blurry.md
      - recipes-and-readouts.md
      - studies.md
      - runs.md
      - metrics.md
      - using-a-run.md
      - export.md
      - clusters.md
      - speed.md
      - extending.md
      - CONTRIBUTING.md
      - CHANGELOG.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/configs.md
      - reference/methods.md
      - reference/parts.md
      - reference/api.md
