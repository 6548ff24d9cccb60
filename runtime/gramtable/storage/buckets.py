"""Requests to an object store, through obstore: credentials, retries, and what each failure means.

No error of the client's is passed on, because a store's answer may quote the request's credentials.
"""

import os
import re
import time
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from typing import Any, TypeVar

from gramtable.extras import needs_extra
from gramtable_schemas.errors import BucketError

T = TypeVar("T")

_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, or the machine's role",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS, or the machine's service account (workload identity federation and "
    "impersonation are not supported)",
    "az": "AZURE_STORAGE_ACCOUNT_NAME with AZURE_STORAGE_ACCOUNT_KEY, or the machine's identity",
}
# Each scheme, and the kind of store that it names.
SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "az": "az", "abfs": "az", "abfss": "az"}

# The client stops at the count or at the time, whichever comes first, so the count must not.
_BACKOFF = {"init_backoff": timedelta(milliseconds=100), "base": 3, "max_backoff": timedelta(seconds=10)}
_RETRIES = {"max_retries": 1200, "retry_timeout": timedelta(minutes=2), "backoff": _BACKOFF}
_TIMEOUTS = {"timeout": "30m", "read_timeout": "2m"}  # the default gives a whole request 30 s
_TRIES_OF_A_CUT_ANSWER = 6
_STATUS = re.compile(r"status code: (\d+) ")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_ODD_KEY = re.compile(r'[Pp]ath "(.*?)"(?: contained|: Encountered)', re.DOTALL)
_REFUSALS = ("ExpiredToken", "InvalidToken", "TokenRefreshRequired")  # S3 sends these with the status 400


class Conflict(Exception):
    """An object is not as a conditional request requires."""


def request(bucket: str, url: str, call: Callable[[Any], T]) -> T:
    """Calls `call` with the bucket's client. A missing object is a `FileNotFoundError`.

    The client retries throttling and dropped connections. It gives up if a listing's or an upload's answer is cut.
    """
    with needs_extra("buckets", "A bucket"):
        from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

    for tries in range(1, _TRIES_OF_A_CUT_ANSWER + 1):
        try:
            return call(_client(bucket))
        except (AlreadyExistsError, PreconditionError):
            raise Conflict(url) from None
        except (BaseError, FileNotFoundError) as error:
            report, is_missing = str(error).partition("Debug source:")[0], isinstance(error, FileNotFoundError)
        if tries == 1 and re.search("status code: 40[13] ", report) and _is_anonymous(bucket):
            _new_client.cache_clear()  # the lookup of credentials may only have failed once
        elif "body error" in report:
            time.sleep(0.1 * 2**tries)
        else:
            break
    raise _failure(bucket, url, report, is_missing)


def _failure(bucket: str, url: str, report: str, is_missing: bool) -> Exception:
    status, code = ((found[1] if (found := pattern.search(report)) else "") for pattern in (_STATUS, _CODE))
    if code in ("NoSuchBucket", "ContainerNotFound"):
        return BucketError(f"The bucket {bucket} does not exist. Check its name and the endpoint, or create it.")
    if is_missing:
        return FileNotFoundError(2, "No such object", url)
    if status in ("401", "403") or code in _REFUSALS:
        where = _CREDENTIALS[SCHEMES[bucket.partition(":")[0]]]
        why = "no credentials were found" if _is_anonymous(bucket) else "its credentials"
        problem = f"refuses {url}, and {why}" if why.startswith("no") else f"refuses {why} for {url}"
        return BucketError(f"The store {problem} ({code or status}). They come from {where}, on every machine.")
    if odd := _ODD_KEY.search(report):
        return BucketError(
            f"{url} holds a key that can't be read, {odd[1]!r}. Rename it, without // or control characters."
        )
    if "redirect without" in report or code == "AuthorizationHeaderMalformed":
        return BucketError(f"The bucket {bucket} is in another region. Name it in AWS_REGION, on every machine.")
    cause = f"it answers {status} {code}".strip() if status else "it gives no usable answer"
    return BucketError(
        f"Can't reach {url}: {cause}. Check the store, its endpoint and the network, and run this again."
    )


def _is_anonymous(bucket: str) -> bool:
    return bool(_client(bucket).config.get("skip_signature"))


def _client(bucket: str) -> Any:
    """Returns a client for this process and for the variables as they are now, since a notebook may mend them."""
    variables = tuple(pair for pair in os.environ.items() if pair[0].startswith(("AWS_", "GOOGLE_", "AZURE_")))
    return _new_client(bucket, os.getpid(), variables)


@lru_cache(maxsize=8)
def _new_client(bucket: str, _process: int, _variables: object) -> Any:
    from obstore.exceptions import BaseError
    from obstore.store import from_url

    kind = SCHEMES[bucket.partition(":")[0]]
    options: dict[str, Any] = _as_aws_tools_would(bucket) if kind == "s3" else {}
    # Plain HTTP is used only where the user's own endpoint asks for it.
    options |= {"client_options": _TIMEOUTS | {"allow_http": True}, "retry_config": _RETRIES}
    try:
        return from_url(bucket, **options)
    except (BaseError, ValueError):
        raise BucketError(f"Can't set up {bucket}. Check its name, and {_CREDENTIALS[kind]}.") from None


def _as_aws_tools_would(bucket: str) -> dict[str, Any]:
    """Finds credentials, region and endpoint through botocore, because obstore reads no profiles."""
    with needs_extra("buckets", "An S3 bucket"):
        from botocore.configprovider import ConfiguredEndpointProvider
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.session import get_session
        from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        session, variables = get_session(), os.environ.get
        options = {
            "region": variables("AWS_REGION") or session.get_config_variable("region"),
            "endpoint": ConfiguredEndpointProvider(session.full_config, session.get_scoped_config(), "s3").provide(),
        }
        if session.get_credentials():
            # botocore renews credentials that have under ten minutes left.
            options["credential_provider"] = provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
            if any(re.search(r"\s", value) for value in provider().values() if isinstance(value, str)):
                raise BucketError(f"The credentials for {bucket} hold a space or a line's end. Remove it.")
        else:
            options["skip_signature"] = True  # a public bucket needs none
    except (BotoCoreError, ClientError) as error:
        raise BucketError(f"Can't get credentials for {bucket}: {error}") from None
    if not re.fullmatch(r"(https?://[^\s/]+\S*)?", options["endpoint"] or ""):
        raise BucketError("The S3 endpoint must be a URL such as https://HOST:PORT. Check AWS_ENDPOINT_URL.")
    if not re.fullmatch(r"[\w-]*", options["region"] or ""):
        raise BucketError(f"{options['region']!r} is no region. Check AWS_REGION.")
    return {name: value for name, value in options.items() if value}
