"""A schema registry that speaks Confluent's REST protocol."""

import ssl
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

import msgspec
import urllib3

from streamest_connectors.base import Outage
from streamest_connectors.codecs.binary import UnusableSchema
from streamest_connectors.errors import UserError

_SECONDS = 5.0
_MOST_REFERENCES = 1000
_NO_SUCH_SCHEMA = (40401, 40402, 40403)  # as opposed to no such page
_TRY_AGAIN = (408, 429)


class RegistryOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: str
    username: str | None = None
    password: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: str | None = None

    def __repr__(self) -> str:
        return "RegistryOptions(...)"  # never the secrets

    @classmethod
    def read(cls, given: str | Self, folder: Path, key: str) -> Self:
        """With its paths taken from `folder`, and any login moved out of its address."""
        options = cls(given) if isinstance(given, str) else given
        try:
            url = urllib3.util.parse_url(options.url)
        except ValueError:
            url = urllib3.util.Url()
        if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
            # The address is not repeated, since it may hold a password.
            raise UserError(f"{key}: expected an address such as https://host:8081.")
        changes = {"url": url._replace(auth=None).url.rstrip("/")}
        if url.auth:
            username, _, password = map(unquote, url.auth.partition(":"))
            changes |= {"username": username, "password": password or options.password or ""}
        for name in ("ca_file", "cert_file", "key_file"):
            if path := getattr(options, name):
                changes[name] = str(folder / path)
        options = msgspec.structs.replace(options, **changes)
        if bool(options.username) != bool(options.password):
            raise UserError(f"{key}: a login needs both 'username' and 'password'.")
        try:
            options.tls_context()
        except OSError as error:
            raise UserError(
                f"{key}: 'ca_file', 'cert_file' or 'key_file' cannot be used ({error})."
            ) from None
        return options

    def tls_context(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file, self.key_password or "")
        return context


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class Schema(msgspec.Struct, rename="camel"):
    schema: str
    schema_type: str | None = None
    references: list[_Reference] | None = None


class _Registered(msgspec.Struct):
    id: int


class _Refusal(msgspec.Struct):
    error_code: int = 0
    message: str = ""


class SchemaRegistry:
    """Each call raises `Outage` where trying again may help, and `UserError` where it cannot."""

    def __init__(self, options: RegistryOptions) -> None:
        self._url, self._name = options.url, f"The schema registry at {options.url}"
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        if options.username:
            login = f"{options.username}:{options.password}"
            headers |= urllib3.make_headers(basic_auth=login, basic_auth_encoding="utf-8")
        # One more try, since the registry may have closed a connection that lay idle.
        retries = urllib3.Retry(
            1, redirect=False, allowed_methods=None, respect_retry_after_header=False
        )
        self._pool = urllib3.PoolManager(
            headers=headers, timeout=_SECONDS, retries=retries, ssl_context=options.tls_context()
        )

    def schema(self, schema_id: int) -> Schema | None:
        found: Schema | None = self._ask(f"schemas/ids/{schema_id}", Schema)
        return found

    def references(self, schema: Schema) -> dict[str, str]:
        """All that a schema refers to, by name. Each comes after those that it refers to."""
        found: dict[str, str] = {}
        asked = set()

        def follow(referrer: Schema) -> None:
            for reference in referrer.references or ():
                if reference.name in asked:
                    continue
                asked.add(reference.name)
                if len(asked) > _MOST_REFERENCES:
                    raise UnusableSchema(f"it has over {_MOST_REFERENCES:,} references")
                path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"
                if (inner := self._ask(f"{path}?deleted=true", Schema)) is None:
                    raise UnusableSchema(f"the registry lacks its reference {reference.name!r}")
                follow(inner)
                found[reference.name] = inner.schema

        follow(schema)
        return found

    def register(self, subject: str, schema: str) -> int:
        path, body = f"subjects/{quote(subject, safe='')}", msgspec.json.encode({"schema": schema})
        # A login that may not register can still use a schema that is there.
        found = self._ask(path, _Registered, body) or self._ask(
            f"{path}/versions", _Registered, body
        )
        if found is None:
            raise UserError(f"{self._name} would not register a schema for {subject!r}.")
        return int(found.id)

    def _ask(self, path: str, kind: type, body: bytes | None = None) -> Any:
        """The answer, or None if the registry has no such schema."""
        try:
            response = self._pool.request(
                "POST" if body else "GET", f"{self._url}/{path}", body=body
            )
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", None) or error
            if "certificate" in str(cause).lower() or "WRONG_VERSION_NUMBER" in str(cause):
                raise UserError(
                    f"TLS with the schema registry at {self._url} failed ({cause}). Check its "
                    "address, and its 'ca_file', 'cert_file' and 'key_file'."
                ) from None
            raise Outage(f"{self._name} did not answer ({type(cause).__name__}).") from None
        status = response.status
        if status == 200 and (answer := _parsed(response.data, kind)):
            return answer
        refusal = _parsed(response.data, _Refusal) or _Refusal()
        if status == 404 and refusal.error_code in _NO_SUCH_SCHEMA:
            return None
        if status >= 500 or status in _TRY_AGAIN:
            raise Outage(f"{self._name} answered with status {status}.")
        if status in (401, 403):
            raise UserError(
                f"{self._name} refused the login (status {status}). "
                "Check its 'username' and 'password'."
            )
        if status in (409, 422):
            raise UserError(f"{self._name} refused the output's schema: {refusal.message:.300}")
        raise UserError(
            f"{self._url} does not answer as a schema registry (status {status}). "
            "Check the address."
        )


def _parsed(data: bytes, kind: type) -> Any:
    try:
        return msgspec.json.decode(data, type=kind)
    except ValueError:
        return None
