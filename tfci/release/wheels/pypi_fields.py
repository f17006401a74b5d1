"""The rules that PyPI has for the fields of METADATA, beyond those of the standard."""

from collections.abc import Iterator
from email.utils import getaddresses

import rfc3986
import trove_classifiers
from email_validator import EmailNotValidError, validate_email
from packaging.metadata import RawMetadata
from packaging.requirements import Requirement
from rfc3986.exceptions import ValidationError
from rfc3986.validators import Validator

_METADATA_VERSIONS = ("1.0", "1.1", "1.2", "2.1", "2.2", "2.3", "2.4", "2.5")
_LONGEST_SUMMARY = 512
_LONGEST_URL_LABEL = 32


def refused_fields(fields: RawMetadata) -> Iterator[str]:
    """Yield what PyPI would refuse, each with how to go on."""
    if (version := fields.get("metadata_version")) not in _METADATA_VERSIONS:
        yield f"Metadata-Version {version}; have the build write {_METADATA_VERSIONS[-1]} or an earlier one"
    if len(fields.get("summary", "")) > _LONGEST_SUMMARY:
        yield f"a summary of more than {_LONGEST_SUMMARY} characters; shorten it"
    if _is_given(fields.get("license", "")) and fields.get("license_expression"):
        yield "both License and License-Expression; keep only the second"
    yield from _refused_classifiers(fields)
    yield from _refused_requirements(fields)
    yield from _refused_addresses(fields)
    yield from _refused_urls(fields)


def _is_given(value: str) -> bool:
    """Return whether PyPI looks at a value. Old setuptools wrote UNKNOWN for each one that was missing."""
    return value.strip() not in ("", "UNKNOWN")


def _refused_classifiers(fields: RawMetadata) -> Iterator[str]:
    for classifier in filter(_is_given, fields.get("classifiers", ())):
        if classifier in trove_classifiers.deprecated_classifiers:
            successors = " or ".join(trove_classifiers.deprecated_classifiers[classifier])
            fix = f"use {successors}" if successors else "drop it"
            yield f"the deprecated classifier '{classifier}'; {fix}"
        elif classifier.startswith("Private ::"):
            yield f"the classifier '{classifier}'; drop it if the package is meant to be public"
        elif classifier not in trove_classifiers.classifiers:
            yield (
                f"the unknown classifier '{classifier}'; correct it, or if PyPI has added it lately, "
                "run `pip install --upgrade trove-classifiers` where tfci is installed"
            )


def _refused_requirements(fields: RawMetadata) -> Iterator[str]:
    for field, values in (
        ("Requires-Dist", fields.get("requires_dist", ())),
        ("Provides-Dist", fields.get("provides_dist", ())),
        ("Obsoletes-Dist", fields.get("obsoletes_dist", ())),
    ):
        for value in filter(_is_given, values):
            try:
                if Requirement(value).url:
                    yield f"the direct dependency {value}; name a version in place of the URL"
            except (RecursionError, ValueError):
                if field != "Requires-Dist":  # The metadata check reports that one.
                    yield f"the {field} '{value}'; write it as a requirement"


def _refused_addresses(fields: RawMetadata) -> Iterator[str]:
    for value in filter(_is_given, (fields.get("author_email", ""), fields.get("maintainer_email", ""))):
        try:
            addresses = [address for _, address in getaddresses([value])]
            if len(addresses) == 1 and addresses[0]:  # PyPI lets a list pass unread.
                validate_email(addresses[0], check_deliverability=False)
        except (EmailNotValidError, RecursionError) as error:
            yield f"the email address '{value}'; correct it: {error}"


def _refused_urls(fields: RawMetadata) -> Iterator[str]:
    labelled = fields.get("project_urls", {})
    for label in labelled:
        if not 0 < len(label) <= _LONGEST_URL_LABEL:
            yield f"the Project-URL label '{label}'; give it 1 to {_LONGEST_URL_LABEL} characters"
    validator = Validator().allow_schemes("http", "https").require_presence_of("scheme")
    validator.check_validity_of("scheme", "host", "port", "path", "query")
    others = filter(_is_given, (fields.get("home_page", ""), fields.get("download_url", "")))
    for url in (*others, *labelled.values()):
        try:
            validator.validate(rfc3986.uri_reference(url).normalize())
        except ValidationError:
            yield f"the URL '{url}'; write a valid one that starts with https:// or http://"
