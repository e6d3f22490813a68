- id: gradsight
  name: gradsight
  description: Finds PyTorch gradient bugs in scripts and notebooks, without running them
  # With -I, a PYTHONPATH that names the checkout runs none of its files.
  entry: python -I -m gradsight_server check --force-exclude
  language: python
  types_or: [python, jupyter]
  # One process sees all the files, so a finding that spans two of them is reported once.
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
