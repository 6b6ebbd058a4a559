# `make docs` copies the Markdown files to build/manual with their folders, so that the same relative
# links work in the repository and on the site.
site_name: tribe
docs_dir: build/manual
site_dir: build/site
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false  # it would load a script from another site
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., kernels, weights]
          options:
            docstring_style: numpy
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            heading_level: 3
            members: false
nav:
  - Start: README.md
  - docs/tutorial.md
  - docs/your-fmri.md
  - Manual:
      - docs/usage.md
      - docs/stimuli.md
      - docs/folders.md
      - docs/regions.md
      - docs/analysis.md
      - docs/comparing.md
      - docs/experiments.md
      - docs/explaining.md
      - docs/scoring.md
      - docs/fitting.md
      - docs/pictures.md
      - docs/pages.md
      - docs/formats.md
      - docs/conventions.md
      - docs/limits.md
  - docs/reference.md
  - Background:
      - docs/features.md
      - weights/README.md
      - docs/performance.md
      - docs/architecture.md
  - kernels/README.md
  - CHANGELOG.md
  - Notices: tribe/brain/data/NOTICE.md
