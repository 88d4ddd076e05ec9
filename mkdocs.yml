site_name: flowcore
use_directory_urls: false # The site then opens from a folder, with no server.
strict: true
theme:
  name: readthedocs
  navigation_depth: 2
  highlightjs: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_toc_entry: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            show_overloads: false
            show_source: false
            members_order: source
            group_by_category: false
            # The others are what flowcore's packages use of one another's classes.
            filters: ["!^_", "!^(build|compiled|find|table|of|claim|create|head|database|doubt_stated|unconfirmed)$"]
nav:
  - index.md
  - Start here:
      - tutorial.md
      - compose.md
      - agents.md
      - testing.md
      - production.md
  - Coming from elsewhere:
      - langgraph.md
      - migrating.md
  - Building:
      - models.md
      - tools.md
      - types.md
      - running.md
      - nodes.md
      - yaml.md
  - Documents:
      - searching.md
      - documents.md
      - sources.md
      - rag.md
  - Operating:
      - durable.md
      - workers.md
      - serving.md
      - viewing.md
      - scaling.md
  - Changing code:
      - evaluating.md
      - deploying.md
  - Reference:
      - reference.md
      - cli.md
      - glossary.md
      - performance.md
      - architecture.md
  - Limits and edge cases:
      - reference/compose.md
      - reference/agents.md
      - reference/testing.md
      - reference/models.md
      - reference/tools.md
      - reference/types.md
      - reference/running.md
      - reference/nodes.md
      - reference/yaml.md
      - reference/searching.md
      - reference/documents.md
      - reference/sources.md
      - reference/rag.md
      - reference/durable.md
      - reference/workers.md
      - reference/serving.md
      - reference/viewing.md
      - reference/scaling.md
      - reference/evaluating.md
      - reference/deploying.md
  - API:
      - api/flowcore.md
      - api/effects.md
      - api/handlers.md
      - api/nodes.md
      - api/steps.md
      - api/testing.md
      - api/events.md
      - api/journal.md
      - api/authoring.md
      - api/serve.md
      - api/viewer.md
      - api/temporal.md
