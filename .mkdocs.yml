site_name: worldfork
site_description: Probabilistic programming on forkable worlds
site_dir: build/site
strict: true
validation:
  anchors: warn
  omitted_files: warn
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true
            docstring_options: { warnings: false }
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: false
nav:
  - Getting started: index.md
  - choosing.md
  - Models:
      - models.md
      - distributions.md
      - graph.md
  - Algorithms:
      - nuts.md
      - mcmc.md
      - smc.md
      - particle_mcmc.md
      - online.md
      - tempering.md
      - approximations.md
      - traces.md
      - counterfactuals.md
      - steering.md
  - Results:
      - workflow.md
      - saving.md
  - Your own algorithm:
      - programs.md
      - savepoints.md
  - Applications:
      - worlds.md
      - parallel.md
      - cpp.md
      - embedding.md
  - coming_from.md
  - limits.md
  - Benchmarks:
      - benchmarks.md
      - benchmarks/filters.md
      - benchmarks/nuts.md
      - benchmarks/kinds.md
      - benchmarks/algorithms.md
      - benchmarks/limits.md
      - benchmarks/samplers.md
      - benchmarks/worlds.md
      - benchmarks/scale.md
  - reference.md
  - architecture.md
