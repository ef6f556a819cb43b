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
nav:
  - index.md
  - adk.md
  - Write a plugin: [contract.md, recipes.md, rx.md]
  - Test one: [marbles.md, checks.md, replay.md]
  - Port one from Java: [porting.md, parity.md, departures.md]
  - Shipped plugins: [plugins.md, guards.md, observability.md]
  - Build an app: [agents.md, tools.md, models.md, live.md, cli.md]
  - Run it in production: [services.md, sessions.md, laws.md]
  - Judge it: [evidence.md, performance.md]
  - reference.md
  - architecture.md
