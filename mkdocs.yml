site_name: invariscope
site_description: Layer-by-layer invariance of frozen vision networks, exact on raw features
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
extra_css: [style.css]

hooks: [tools/manual_hooks.py]

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
  - Guides, by what you have:
      - Only networks: networks.md
      - Recorded neurons: neurons.md
      - fMRI: fmri.md
      - EEG or MEG: eeg.md
      - People's choices: people.md
      - A model in training: training.md
  - Your files:
      - Models: models.md
      - Stimuli: stimuli.md
      - Brain data: brain.md
      - Public data: data.md
  - Definitions:
      - Glossary: glossary.md
      - Invariance and other measures: method.md
      - Tolerance: tolerance.md
      - Single channels: channels.md
      - Metamers: metamers.md
      - "Comparisons: RSA and CKA": compare.md
      - Simple models: baselines.md
      - Encoding and decoding: readout.md
      - A brain beside the layers: areas.md
      - Recordings over time: time.md
      - Decisions and people: behaviour.md
      - Conclusions: conclusions.md
  - Reference:
      - Commands and configs: options.md
      - Every option and name: reference.md
      - Python: python.md
      - Outputs: outputs.md
      - Memory, devices and clusters: scale.md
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
