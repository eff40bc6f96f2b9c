site_name: nnkit
strict: true
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn

nav:
  - index.md
  - Guide:
      - search.md
      - metrics.md
      - learners.md
      - clustering.md
      - reduction.md
      - real-data.md
      - large.md
      - plots.md
      - scikit-learn.md
  - reference.md
  - performance.md
  - Internals:
      - exactness.md
      - format.md
      - architecture.md

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
