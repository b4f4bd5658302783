# `make docs` writes the pages to build/pages first.
site_name: rlinspect
docs_dir: build/pages
site_dir: build/site
# So that the site opens from a folder too.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, toc.integrate, content.code.copy]
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            inherited_members: true
            members_order: source
            filters: ["!^_", "!^on_", "!^(of|setup)$"]
nav:
  - README.md
  - Tasks:
      - docs/not-learning.md
      - docs/crashed.md
      - docs/worse-checkpoint.md
  - Tutorials:
      - notebooks/01_first_look.md
      - notebooks/02_costs_and_advantages.md
      - notebooks/03_repair_a_replay_buffer.md
      - notebooks/04_your_own_loop.md
      - notebooks/05_add_a_dataset.md
      - notebooks/06_why_is_it_not_learning.md
      - notebooks/07_a_game_and_a_sweep.md
      - notebooks/08_follow_a_job.md
      - notebooks/09_two_checkpoints.md
  - Topics:
      - docs/recording.md
      - docs/folders.md
      - docs/any-env.md
      - docs/tables.md
      - docs/dashboard.md
      - docs/batches.md
      - docs/checks.md
      - docs/comparing.md
      - docs/what-if.md
      - docs/replay.md
      - docs/training.md
      - docs/offline.md
      - docs/sharing.md
  - Reference:
      - docs/api.md
      - docs/reference.md
      - docs/setups.md
      - docs/examples.md
      - docs/formats.md
      - docs/stored-formats.md
      - docs/old-recipes.md
      - docs/performance.md
  - Development:
      - docs/architecture.md
      - CONTRIBUTING.md
