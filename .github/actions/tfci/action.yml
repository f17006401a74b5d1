name: tfci
description: Install tfci and run one of its commands.

inputs:
  args:
    description: The command, such as "run pycpp". It is split into words; quotes group, and nothing is expanded.
    required: true
  profiles:
    description: The profile list. Default is $TFCI, or the project's own.
    default: ""
  working-directory:
    description: The checkout to run in.
    default: .

outputs:
  verdict:
    description: The verdict of a run, a matrix, a triage or a bisection.
    value: ${{ steps.tfci.outputs.verdict }}
  exit-code:
    description: The exit code of a run, a matrix or a triage.
    value: ${{ steps.tfci.outputs.exit-code }}
  output-dir:
    description: The folder with the logs and reports.
    value: ${{ steps.tfci.outputs.output-dir }}
  culprit:
    description: The commit that a bisection named, if any.
    value: ${{ steps.tfci.outputs.culprit }}
  matrix:
    description: What `matrix --list` printed.
    value: ${{ steps.tfci.outputs.matrix }}
  date:
    description: The nightly's date that `matrix --list` fixed, for version.date.
    value: ${{ steps.tfci.outputs.date }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v5
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install tfci
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        if [[ ! -x $RUNNER_TEMP/tfci/bin/tfci ]]; then
          "$PYTHON" -m venv "$RUNNER_TEMP/tfci"
          "$RUNNER_TEMP/tfci/bin/pip" install --quiet "$(cd "$GITHUB_ACTION_PATH/../../.." && pwd)[upload]"
        fi
    - id: tfci
      name: Run tfci
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_PROFILES: ${{ inputs.profiles }}
      run: |
        export TFCI=${INPUT_PROFILES:-${TFCI:-}}
        # With exec, the signal of a cancelled job reaches tfci itself.
        exec "$RUNNER_TEMP/tfci/bin/python" -P -c 'import os, shlex, sys
        os.execv(sys.argv[1], [sys.argv[1], *shlex.split(os.environ["INPUT_ARGS"])])' "$RUNNER_TEMP/tfci/bin/tfci"
