site_name: rxadk
strict: true
theme: readthedocs
validation:
  omitted_files: warn
  anchors: warn
  not_found: info # A few links lead to source files. The tests check every link.
markdown_extensions:
  - pymdownx.superfences:
      relaxed_headers: true # Some fences carry a word for the tests that run them.
  - toc:
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}} # The anchors that GitHub makes.
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            show_root_heading: true
            show_source: false
            merge_init_into_class: true # So that each class shows its options and their defaults.
nav:
  - index.md
  - Compose with Rx: [recipes.md, contract.md, rx.md]
  - Test a plugin: [marbles.md, checks.md, replay.md]
  - Port from Java: [porting.md, parity.md, departures.md]
  - Test a google-adk app: [adk.md]
  - Run a service: [services.md, sessions.md, laws.md, plugins.md, guards.md, observability.md]
  - Build an app: [agents.md, tools.md, models.md, live.md, cli.md]
  - evidence.md
  - reference.md
  - architecture.md
