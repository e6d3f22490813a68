name: gradsight
description: Finds PyTorch gradient bugs in scripts and notebooks, and annotates the pull request
branding:
  icon: eye
  color: orange

inputs:
  paths:
    description: The files and folders to check, one on each line
    default: .
  args:
    description: Further options for `gradsight check`, separated by spaces
    default: ""
  output-format:
    description: The output format; `github` makes annotations
    default: github
  python-version:
    description: The Python that runs gradsight. It must be able to parse the project's code
    default: "3.13"

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
        update-environment: false
    - name: Install gradsight
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        # Without -I, a venv.py or pip.py in the checkout would be run.
        "$PYTHON" -I -m venv "$RUNNER_TEMP/gradsight"
        "$PYTHON" -I -m pip --python "$RUNNER_TEMP/gradsight" install --quiet "$GITHUB_ACTION_PATH"
    - name: Check
      shell: bash
      env:
        PATHS: ${{ inputs.paths }}
        ARGS: ${{ inputs.args }}
        FORMAT: ${{ inputs.output-format }}
      run: |
        scripts="$RUNNER_TEMP/gradsight/bin"
        [ -d "$scripts" ] || scripts="$RUNNER_TEMP/gradsight/Scripts"
        read -r -a words <<<"${ARGS//$'\n'/ }"
        words+=(--)
        while IFS= read -r path; do
          [ -z "$path" ] || words+=("$path")
        done <<<"$PATHS"
        "$scripts/python" -I -m gradsight_server check --output-format "$FORMAT" "${words[@]}"
