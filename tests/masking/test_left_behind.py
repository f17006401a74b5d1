"""In CI, no command leaves a secret in the output folder, whichever way it came and whoever wrote it."""

import pytest

from support.leaks import leaks
from support.suites import FAILS, IMAGE, add_test

ROUTES = ("variable", "listed", "rc", "setting", "argument", "header", "file", "capture")
TOKENS = {route: f"{route}7Start3x-{route}5End1y" for route in ROUTES}
PARTS = [half for token in TOKENS.values() for half in token.split("-")]
# The step prints the captured token before tfci knows it, and writes all of them in several forms.
WRITES = (
    'cat tokens; cd "$TFCI_OUTPUT_DIR"; cp "$OLDPWD/tokens" plain.txt; '
    "gzip -c plain.txt >text.gz; tar czf files.tar.gz plain.txt; cat plain.txt /bin/true >binary"
)
TEST = f'cat tokens; env; cp tokens "$TEST_UNDECLARED_OUTPUTS_DIR"; {FAILS}'


@pytest.mark.docker
def test_every_route_and_every_command(project):
    output = project.root / "build_output"
    project.write("WORKSPACE", "")
    project.write("BUILD", "")
    project.write(".gitignore", "bazel-*\nuser.bazelrc\n")
    project.write(".bazelrc", "try-import %workspace%/user.bazelrc\n")
    project.write("user.bazelrc", f"build --action_env=RC_TOKEN={TOKENS['rc']}\n")
    project.write("tokens", "".join(f"{token}\n" for token in TOKENS.values()))
    project.tfci("init", "--image", IMAGE)
    project.append("tfci.toml", '[mask]\nvariables = "LICENCE,VAULT_*"\n[profiles.one]\n[profiles.two]')
    project.job(
        "job",
        WRITES,
        '{ run = "tail -1 tokens", capture = "SESSION", secret = true }',
        '{ bazel = ["test", "--test_output=errors", "--profile=${output.dir}/profile.json.gz", "//..."] }',
    )
    add_test(project, "prints", "exit 0", data=["tokens"])
    base = project.commit("passes")
    add_test(project, "prints", TEST)
    project.commit("fails")
    project.env |= {
        "CI": "true",
        "DEPLOY_TOKEN": TOKENS["variable"],
        "VAULT_ID": TOKENS["listed"],
        "API_TOKEN_FILE": str(project.write(project.home / "token", TOKENS["file"])),
        "TFCI_DOCKER_ARGS": "--network=none",
        "TFCI_DOCKER_PASS_ENV": "DEPLOY_TOKEN,VAULT_*",
    }
    sets = [f"--set=export.DB_PASSWORD={TOKENS['setting']}", f"--set=remote.headers=x-key={TOKENS['header']}"]
    events = f"--build_event_json_file={output}/events.json"
    flags = [
        *("--", f"--test_env=API_KEY={TOKENS['argument']}", "--test_env=DEPLOY_TOKEN", "--test_env=VAULT_ID"),
        events,
        f"--build_event_binary_file={output}/events.bin",
    ]

    def tfci(*args, code):
        project.tfci(*args, code=code)
        assert leaks(output, PARTS) == [], args
        assert leaks(project.home / "state", PARTS) == [], args

    tfci("run", "job", *sets, *flags, f"--execution_log_json_file={output}/executions.json", code=3)
    for name in ("plain.txt", "events.json", "executions.json", "logs/prints.log"):
        assert "***" in project.read(f"build_output/{name}")
    assert project.result["tests"][0]["outputs"] == ["logs/prints.outputs/outputs.zip.left-out.txt"]
    assert any(project.home.glob("cache/tfci/checkouts/*/disk-cache/tfci-image-*/cas"))

    tfci("run", "--failed", *sets, *flags, code=3)
    tfci("triage", "--base", base, *sets, *flags, code=1)
    assert not any(project.home.glob("cache/tfci/checkouts/*/bisect/*/user.bazelrc"))
    tfci("matrix", "job", "--axis=one,two", *sets, *flags, code=3)
    tfci("exec", "--", "sh", "-c", 'env >"$TFCI_OUTPUT_DIR/env.txt"', code=0)
    tfci("bazel", "build", "--disk_cache=build_output/typed", events, "//...", code=0)
    command = 'env | tee "$TFCI_OUTPUT_DIR/env.txt"; cat user.bazelrc; grep -q "exit 0" prints.sh'
    tfci("bisect", "--good", base, "--no-flaky", "--command", command, *sets, code=0)
    tfci("run", "job", f"--set=wheel.size_limit={TOKENS['variable']}", code=2)
