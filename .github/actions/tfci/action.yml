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
  save-cache:
    description: Whether cache.dir is worth saving, as true or false.
    value: ${{ steps.tfci.outputs.save-cache }}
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
    # setup-python has no build for most of the systems that self-hosted runners have.
    - id: installed
      name: Look for a Python
      shell: bash
      run: bash "$GITHUB_ACTION_PATH/find-python.sh"
    - id: python
      if: steps.installed.outputs.python-path == ''
      uses: actions/setup-python@v7
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install tfci
      shell: bash
      env:
        INSTALLED_PYTHON: ${{ steps.installed.outputs.python-path }}
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: bash "$GITHUB_ACTION_PATH/install.sh" "${INSTALLED_PYTHON:-$PYTHON}"
    - id: tfci
      name: Run tfci
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_PROFILES: ${{ inputs.profiles }}
        # A job of `matrix --list` records its matrix, so that a merge misses no cell.
        LISTED_AXES: ${{ matrix.tfci && matrix.axes || '' }}
      run: |
        export TFCI=${INPUT_PROFILES:-${TFCI:-}}
        export TFCI_AXES=${LISTED_AXES:-${TFCI_AXES:-}}
        python=$RUNNER_TEMP/tfci/bin/python
        if [[ -d $RUNNER_TEMP/tfci/Scripts ]]; then
          python=$RUNNER_TEMP/tfci/Scripts/python.exe
          # Or Git's bash would rewrite what looks like a path in these.
          export MSYS2_ENV_CONV_EXCL="INPUT_ARGS=;TFCI=${MSYS2_ENV_CONV_EXCL:+;$MSYS2_ENV_CONV_EXCL}"
        fi
        # With exec, the signal of a cancelled job reaches tfci itself, and its exit code is the step's.
        # With -I, the job's PYTHONPATH and PYTHONHOME reach the build, but do not apply to tfci.
        exec "$python" -I -c 'import os, shlex, sys, tfci.cli
        sys.argv = ["tfci", *shlex.split(os.environ["INPUT_ARGS"])]
        tfci.cli.main()'
