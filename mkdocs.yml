site_name: ellipsefit
theme: readthedocs
use_directory_urls: false
exclude_docs: "*.py"
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
nav:
  - index.md
  - Tasks:
      - detecting.md
      - sizes.md
      - tracking.md
      - calibration.md
      - inspecting.md
      - labelling.md
  - Topics:
      - images.md
      - training.md
      - evaluating.md
      - reports.md
      - labels.md
      - fitting.md
      - own-networks.md
      - losses.md
      - model.md
      - deployment.md
      - benchmarks.md
      - architecture.md
  - API reference:
      - reference/main.md
      - reference/geometry.md
      - reference/losses.md
      - reference/nn.md
      - reference/data.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            extensions: [docs/docstrings.py]
            filters: ["!^_"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
