"""The one table of what must be masked and what must be left alone. tests/masking/test_places.py runs it."""

import base64
import json
from dataclasses import dataclass, field

S = "<S>"  # Stands for a case's own value. It looks like ordinary words, so only a rule can find it.


@dataclass(frozen=True)
class Case:
    """Where a value comes from, and what a later step prints."""

    prints: str = S
    env: dict = field(default_factory=dict)
    files: dict = field(default_factory=dict)  # In the checkout, or under ~/.
    step: str = ""  # Shell text or an inline table, in the job that runs.
    other_step: str = ""  # The same, in a job that does not run.
    rc: str = ""
    home_rc: str = ""
    set: str = ""
    argument: str = ""  # After `--`.
    is_late: bool = False  # Only a run can know it, so the test keeps it out of the settings and the steps.


def variable(name, value=S, prints=S):
    return Case(prints, env={name: value})


def unmasked(name, value):
    return Case(value, env={name: value})


def capture(name, text=S, more="", then=""):
    file = f"captured_{name}"
    step = f'{{ run = "set -x; V=$(cat {file}); echo \\"$V\\"", capture = "{name}"{more} }}'
    if then:
        step = f'{{ run = "cat {file}", capture = "{name}" }}, {{ run = {json.dumps(then)} }}'
    return Case(files={file: text}, step=step, is_late=True)


def announced(line):
    return Case(
        files={f"announced_{len(line)}": f"{line}\n"}, step=f"cat announced_{len(line)}", is_late=True
    )


def split_by(name, sequence):
    return Case(f"<FIRST>{sequence}<SECOND>", env={name: S})


KEY = f"-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBg\n{S}\n-----END PRIVATE KEY-----\n"
ACCOUNT = json.dumps({"type": "service_account", "project_id": "our-project", "private_key": KEY})
SETTINGS = """
output.index_html = true

[mask]
variables = ["LICENCE", "VAULT_*"]
exempt = ["DESIGN_TOKEN", "LEXER_*"]

[vars]
api_token = ""
flags = []
"""

SECRETS = {
    "one of [vars]": Case(set=f"vars.api_token={S}"),
    "a flag in one of [vars]": Case(set=f"vars.flags+=--remote_header=x-api-key={S}"),
    "a step's variable": Case(other_step=f'{{ run = "true", env = {{ DB_PASSWORD = "{S}" }} }}'),
    "a capture named like a secret": capture("ACCESS_TOKEN"),
    "a capture in lower case": capture("api_key"),
    "a capture marked as secret": capture("ANSWER", more=", secret = true"),
    "a capture that the settings name": capture("VAULT_ANSWER"),
    "a field of captured credentials": capture("LOGIN", json.dumps({"password": S}), ", secret = true"),
    "a captured URL's password": capture("INDEX", f"https://me:{S}@example.test", then="true"),
    "a capture that is used as a password": capture("WORD", then="true --password={{WORD}}"),
    "a capture that is used in a header": capture("GRANT", then="true -H 'Authorization: Bearer {{GRANT}}'"),
    "a bearer header": Case(step=f"true -H 'Authorization: Bearer {S}'"),
    "a header among words": Case(step=f'{{ run = ["true", "--header", "X-Api-Key: {S}"] }}'),
    "a header joined to its option": Case(other_step=f'curl -H"PRIVATE-TOKEN: {S}" example.test'),
    "wget's header": Case(other_step=f'wget --header="Authorization: token {S}" example.test'),
    "git's header": Case(other_step=f'git -c http.extraHeader="Authorization: Basic {S}" fetch'),
    "a header in a nested shell": Case(other_step=f"""bash -c "curl -sSH 'authorization:bearer {S}' x" """),
    "a header on a continued line": Case(other_step=f"curl \\\n  -H \\\n  'X-Auth-Token: {S}' x"),
    "a flag in shell text": Case(step=f"true --token {S}"),
    "a flag among words": Case(step=f'{{ run = ["echo", "--password={S}"] }}'),
    "a cookie": Case(other_step=f"curl -H 'Cookie: theme=dark; session={S}' x"),
    "curl's login": Case(other_step=f"curl -u me:{S} example.test"),
    "docker's login": Case(other_step=f"docker login -u me -p {S} example.test"),
    "a piped password": Case(other_step=f"echo {S} | docker login --password-stdin"),
    "an assignment in a step": Case(other_step=f"export NPM_TOKEN={S}; npm publish"),
    "a secret where a step's name is cut": Case(
        step=f"true {'.' * 30} --token {S}{'-and-so-on' * 9}", prints=""
    ),
    "a header in the workspace's rc file": Case(rc=f"build --remote_header=x-api-key={S}"),
    "a header with any name": Case(rc=f"build --remote_cache_header x-entry={S}"),
    "a header in an unused config": Case(rc=f'build:unused --bes_header="Authorization=Bearer {S}"'),
    "a header with any name in a used config": Case(
        rc=f"build:used --remote_header=x-entry={S}", is_late=True
    ),
    "a header in the home rc file": Case(home_rc=f"build --remote_header=x-api-key={S}"),
    "a file that the home rc file imports": Case(
        home_rc="try-import %workspace%/more.rc", files={"more.rc": f"test --test_env=DB_PASSWORD={S}"}
    ),
    "a flag that Bazel announces": announced(f"  'build' options: --remote_header=x-api-key={S} -k"),
    "an announced bearer": announced(
        f"INFO: Found applicable config definition build:x in file /x: --bes_header=Authorization=Bearer {S}"
    ),
    "an argument": Case(argument=f"--test_env=API_KEY={S}", is_late=True),
    "an override": Case(set=f"export.SIGNING_KEY={S}"),
    "a header in the settings": Case(set=f"remote.headers+=x-entry={S}"),
    "a container's variable": Case(set=f"docker.args+=-e HF_TOKEN={S}"),
    **{
        name: variable(name)
        for name in (
            *("GITHUB_TOKEN", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "MYSQL_PWD", "DB_PASS", "api_key"),
            *("API_KEY2", "TOKEN1", "PASSWORD_2", "GH_PAT2", "apiKey", "clientSecret", "NPMTOKEN"),
            *(
                "SECRET_KEY_BASE",
                "CI_JOB_TOKEN",
                "INDEX_TOKEN",
                "GPGKEY",
                "NPM_CONFIG__AUTH",
                "LICENCE",
                "VAULT_ROLE",
            ),
        )
    },
    "a token of digits": variable("TOKEN_FOR_CI", "80417265", "80417265"),
    "a word as a URL's user": variable("URL_J", "https://swordfish@example.test", "swordfish"),
    "a token as a URL's user": variable("URL_A", f"https://{S}@example.test/repo.git"),
    "a token before an empty password": variable("URL_B", f"https://{S}:@example.test"),
    "a token before GitHub's filler": variable("URL_C", f"https://{S}:x-oauth-basic@example.test"),
    "a user with an @": variable("URL_D", f"https://me@corp:{S}@example.test"),
    "a password with an @": variable("URL_E", f"https://me:p@{S}@example.test", f"p@{S}"),
    "a password that is decoded": variable("URL_F", f"postgres://me:p%21{S}@example.test", f"p!{S}"),
    "a token in a query": variable("URL_G", f"https://example.test/x?a=1&access_token={S}"),
    "a proxy without a scheme": variable("FTP_PROXY", f"me:{S}@example.test:3128"),
    "a URL in a step": Case(other_step=f"git clone https://{S}@example.test/repo.git"),
    "a line of a key in JSON credentials": variable("GCP_CREDENTIALS", ACCOUNT),
    "a whole key in JSON credentials": variable("SA_KEY", ACCOUNT, KEY.strip()),
    "JSON credentials under any name": variable("ACCOUNT", ACCOUNT),
    "a nested field": variable("OAUTH_CONFIG", json.dumps({"web": [{"client_secret": S}]})),
    "credentials in a file": Case(
        env={"GOOGLE_APPLICATION_CREDENTIALS": "a.json"}, files={"a.json": ACCOUNT}
    ),
    "credentials that Bazel is given": Case(
        rc="build --google_credentials=b.json", files={"b.json": ACCOUNT}
    ),
    "a token in a file": Case(env={"DEPLOY_TOKEN_FILE": "~/deploy"}, files={"~/deploy": f"{S}\n"}),
    "credentials in base64": variable(
        "KEY_JSON_SECRET",
        base64.b64encode(json.dumps({"private_key": "from-base64"}).encode()).decode(),
        "from-base64",
    ),
    "a secret with quotes and markup": variable("ODD_TOKEN", f"{S}<&'\">", f"{S}<&'\">"),
    "split by a colour": split_by("A_TOKEN", "\x1b[31m"),
    "split as grep does it": split_by("B_TOKEN", "\x1b[m\x1b[K\x1b[01;31m\x1b[K"),
    "split as tput does it": split_by("C_TOKEN", "\x1b(B\x1b[m"),
    "split by a link": split_by("D_TOKEN", "\x1b]8;;file:///x\x1b\\"),
}

ORDINARY = {
    "a count of tokens": unmasked("MAX_TOKENS", "4096"),
    "no limit of tokens": unmasked("MAX_NEW_TOKENS", "unlimited"),
    "a key of git's configuration": unmasked("OUR_CONFIG_KEY_0", "safe.directory"),
    "an organization in a URL": variable(
        "URL_K", "https://our-company@example.test/our-company/x", "our-company"
    ),
    "a limit": unmasked("TOKEN_LIMIT", "8192"),
    "a lifetime": unmasked("TOKEN_TTL_SECONDS", "3600"),
    "a key's size": unmasked("KEY_SIZE", "2048"),
    "a password's length": unmasked("PASSWORD_MIN_LENGTH", "1024"),
    "a tokenizer": unmasked("TOKENIZER", "sentencepiece"),
    "a way to log in": unmasked("AUTH_METHOD", "kerberos"),
    "a switch": unmasked("USE_AUTH", "enabled"),
    "a cache's key": unmasked("CACHE_KEY", "ubuntu-py311"),
    "a secret's name": unmasked("SECRET_NAME", "release-signing"),
    "a key's path": unmasked("SSH_KEY", "/etc/keys/deploy"),
    "an author": unmasked("COMMIT_AUTHOR", "somebody"),
    "an exempt name": unmasked("DESIGN_TOKEN", S),
    "an exempt glob": unmasked("LEXER_TOKEN", S),
    "ssh's user": variable("URL_H", "ssh://builder@example.test/x", "builder"),
    "a user beside a password": variable("URL_I", "https://releaser:not-shown@example.test", "releaser"),
    "the project in JSON credentials": Case("our-project service_account"),
    "a platform in an unused config": Case("linux", rc="build:unused --remote_header=OSFamily=linux"),
    "any header in an unused config": Case(rc=f"build:unused --remote_exec_header=x-route={S}"),
    "a platform in a used config": Case("x86_64", rc="build:used --remote_header=Arch=x86_64"),
    "an execution property": Case(rc=f"build --remote_default_exec_properties=cache-silo-key={S}"),
    "a flag that counts tokens": Case("16384", argument="--test_arg=--max_tokens=16384"),
    "a content type": Case("application/json", step="true -H 'Content-Type: application/json'"),
    "a header's scheme": Case("Bearer"),
    "a reference to a secret": Case("$UPLOAD_TOKEN", other_step='curl -H "X-Token: $UPLOAD_TOKEN" x'),
    "a target after a switch": Case("//app:all", rc="build:unused --google_default_credentials //app:all"),
    "a folder to make": Case(other_step=f"mkdir -p {S}"),
    "an ordinary capture": capture("VERSION"),
    "a capture that counts tokens": Case(
        "32768", step='{ run = "expr 32767 + 1", capture = "NUM_TOKENS" }', is_late=True
    ),
}
