"""The Docker SDK's client, with a limit on every wait. Importing this loads the SDK, which is slow."""

import warnings
from typing import Any

import docker
from docker import auth

from tfci.execution.containers.endpoint import Endpoint
from tfci.masking import MASK


class Client(docker.APIClient):
    """A client on which a stream may be silent only for `stream_timeout`. The SDK would wait for ever."""

    def __init__(self, endpoint: Endpoint, timeout: float) -> None:
        self.stream_timeout = timeout
        super().__init__(endpoint.url, version="auto", timeout=timeout, tls=endpoint.tls)  # type: ignore[arg-type]
        # The environment's proxies are for the internet, and looking them up slows each request.
        self.trust_env = False

    def send(self, request: Any, **options: Any) -> Any:
        if options.get("stream") or options.get("timeout") is None:
            options["timeout"] = self.stream_timeout
        response = super().send(request, **options)
        if not response.ok:
            raise docker.errors.APIError(response.reason, response, _explanation(response))
        return response


def _explanation(response: Any) -> str:
    """Return what an error's body says. The SDK needs a `message` there, and Podman may give an `error`."""
    try:
        body = response.json()
        return str(body.get("message") or body["error"]).strip()
    except (ValueError, KeyError, AttributeError):
        return str(response.text.strip() or response.reason)


class CredentialsError(Exception):
    """The program that Docker's configuration names for a registry's credentials has failed."""


def credentials_for(repository: str) -> dict[str, str] | None:
    """Return the credentials that `docker login` has for a repository's registry, if any."""
    registry, _ = auth.resolve_repository_name(repository)
    try:
        with warnings.catch_warnings(action="ignore"):  # The SDK warns of a missing helper, and then raises.
            found: dict[str, str] | None = auth.load_config().resolve_authconfig(registry)
    except docker.errors.DockerException as error:
        # The text has all that the helper printed, and it may have failed after printing the login as JSON.
        reason, brace, _ = str(error.__cause__ or error).partition("{")
        raise CredentialsError(reason.strip() + (f'{MASK}".' if brace else "")) from None
    except (ValueError, KeyError, TypeError):
        raise CredentialsError("it printed something other than credentials") from None
    return found
