site_name: invariscope
site_description: Layer-by-layer invariance of frozen vision networks, exact on raw features
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [style.css]

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Worked examples: examples.md
      - Public data: data.md
  - Measuring a network:
      - Commands and options: options.md
      - Models: models.md
      - Stimuli: stimuli.md
      - Method: method.md
      - Tolerance: tolerance.md
      - Single channels: channels.md
      - Metamers: metamers.md
      - Outputs: outputs.md
      - Memory, devices and clusters: scale.md
  - Analysing a run:
      - Brain data: brain.md
      - Comparisons: compare.md
      - Simple models: baselines.md
      - Read-outs: readout.md
      - A brain beside the layers: areas.md
      - Recordings over time: time.md
      - Decisions and people: behaviour.md
      - Conclusions: conclusions.md
  - Python:
      - Guide: python.md
      - Reference: reference.md
  - The project:
      - Benchmarks: benchmarks.md
      - Changelog: changelog.md
      - Contributing: contributing.md
      - Architecture: architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc: { permalink: true }
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - pymdownx.snippets: { check_paths: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
