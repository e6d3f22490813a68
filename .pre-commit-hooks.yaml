- id: gradsight
  name: gradsight
  description: Finds PyTorch gradient bugs in scripts and notebooks, without running them
  entry: gradsight check --force-exclude
  language: python
  types_or: [python, jupyter]
  # One process sees all the files, so a finding that spans two of them is reported once.
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
