site_name: mmcil
theme: readthedocs
site_dir: build/docs
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Install: install.md
  - Tutorials:
      - own_videos.md
      - benchmark.md
      - new_modules.md
      - mmaction2.md
  - How-to guides:
      - data.md
      - caption_data.md
      - videos.md
      - training.md
      - distributed.md
      - extending.md
      - predicting.md
      - reports.md
  - Explanations:
      - encoders.md
      - framemaker.md
      - mcf_vc.md
      - memory.md
      - baselines.md
      - architecture.md
  - Measurements:
      - results.md
      - performance.md
  - Reference:
      - reference/commands.md
      - configs.md
      - reference/types.md
      - reference/python.md
      - formats.md
