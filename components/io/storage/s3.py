"""Amazon S3 and the stores that speak its protocol, through s3fs. The usual AWS_* variables apply."""

import base64
import contextlib
import os
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

from components.errors import EverlensError, InvalidError
from components.io.credentials import has_credentials
from components.io.storage.backend import File
from components.io.storage.bucket import BLOCK_BYTES, Bucket, split_address

_SETUP = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL unless the store is Amazon's"
# Amazon asks for another try when two conditional writes of one key overlap.
_CONFLICT_PAUSES = (0.1, 0.5, 2.0)


def _error_code(error: BaseException) -> str:
    """s3fs turns the service's errors into OSErrors, and not alike for every store."""
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code", "")


@contextlib.contextmanager
def _client(location: str) -> Iterator[Any]:
    # Slow to import, and local roots never need them.
    import aiohttp
    import botocore.exceptions as boto
    from s3fs import S3FileSystem

    for variable in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        # botocore would quote it in errors, which reach the log, the result and the webhook.
        if has_credentials(os.environ.get(variable, "")):
            raise InvalidError(f"{variable} may hold no login or query. {_SETUP}.")
    try:
        yield S3FileSystem(
            use_listings_cache=False,
            default_block_size=BLOCK_BYTES,
            # In parallel parts, a read costs one more request and may mix two versions of an object.
            max_concurrency=1,
            # Not every store takes the trailing checksums that botocore sends by default.
            config_kwargs={"request_checksum_calculation": "when_required", "max_pool_connections": 32},
        )
    except (boto.NoCredentialsError, boto.PartialCredentialsError) as error:
        raise EverlensError(f"No credentials for {location}. {_SETUP}.") from error
    except boto.ParamValidationError as error:
        raise InvalidError(f"{location} names no valid bucket. Write s3://BUCKET/FOLDER.") from error
    except (boto.BotoCoreError, aiohttp.ClientError, TimeoutError) as error:
        raise EverlensError(
            f"Cannot reach {location}: {error}. Check the network, and AWS_ENDPOINT_URL."
        ) from error
    except OSError as error:
        code = _error_code(error)
        if code == "NoSuchBucket":
            bucket, _ = split_address(location)
            raise InvalidError(f"There is no bucket {bucket}. Create it, or check the address.") from error
        if code == "PreconditionFailed":
            raise FileExistsError(location) from error
        if isinstance(error, FileNotFoundError):
            raise FileNotFoundError(location) from error
        if isinstance(error, PermissionError):
            raise EverlensError(
                f"No access to {location} ({code}). {_SETUP}. "
                "The account must be allowed to list the bucket, and to get, put and delete its objects."
            ) from error
        raise EverlensError(f"The store failed on {location}: {error}. Try again.") from error


def _call(method: str, location: str, **request: Any) -> dict[str, Any]:
    bucket, key = split_address(location)
    with _client(location) as client:
        return client.call_s3(method, Bucket=bucket, Key=key, **request)


def _pages(folder: str, **query: Any) -> Iterator[dict[str, Any]]:
    """One page at a time. s3fs's own listing would hold all the details of millions of objects."""
    bucket, key = split_address(folder.rstrip("/"))
    while True:
        with _client(folder) as client:
            page = client.call_s3("list_objects_v2", Bucket=bucket, Prefix=f"{key}/" if key else "", **query)
        yield page
        if not page.get("IsTruncated"):
            return
        query["ContinuationToken"] = page["NextContinuationToken"]


def _details(location: str) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError):
        return _call("head_object", location.rstrip("/")) if split_address(location)[1] else {}
    return {}


def _md5(etag: str) -> str:
    """The ETag of an object that was uploaded in parts ends in their number, and is no MD5."""
    plain = re.fullmatch(r'"?([0-9a-f]{32})"?', etag)
    return base64.b64encode(bytes.fromhex(plain[1])).decode() if plain else ""


def _create(location: str, content: bytes, **request: Any) -> None:
    for pause in (*_CONFLICT_PAUSES, None):
        try:
            _call("put_object", location, Body=content, IfNoneMatch="*", **request)
            return
        except EverlensError as error:
            if pause is None or _error_code(error.__cause__ or error) != "ConditionalRequestConflict":
                raise
            time.sleep(pause)


class S3(Bucket):
    def __init__(self) -> None:
        self._checked_buckets = set[str]()

    def file_system(self, location: str) -> AbstractContextManager[Any]:
        return _client(location)

    def objects(self, folder: str) -> Iterator[File]:
        bucket, _ = split_address(folder)
        for page in _pages(folder):
            for item in page.get("Contents", []):
                yield File(f"s3://{bucket}/{item['Key']}", item["Size"], item["ETag"], md5=_md5(item["ETag"]))

    def object_size(self, location: str) -> int | None:
        return _details(location).get("ContentLength")

    def listed_md5(self, location: str) -> str:
        return _md5(_details(location).get("ETag", ""))

    def delete_object(self, location: str) -> None:
        if split_address(location)[1]:
            with contextlib.suppress(FileNotFoundError):
                _call("delete_object", location)

    def list_names(self, folder: str) -> list[str]:
        _, key = split_address(folder.rstrip("/"))
        found = set()
        for page in _pages(folder, Delimiter="/"):
            folders = (item["Prefix"] for item in page.get("CommonPrefixes", []))
            for name in [*folders, *(item["Key"] for item in page.get("Contents", []))]:
                found.add(name.removeprefix(f"{key}/").rstrip("/"))
        return sorted(found - {""})

    def is_folder(self, location: str) -> bool:
        # A bucket is a folder even when it is empty.
        is_bucket = not split_address(location.rstrip("/"))[1]
        return any(page.get("Contents") or is_bucket for page in _pages(location, MaxKeys=1))

    def _require_conditional_writes(self, location: str) -> None:
        """An older store ignores the condition and overwrites, so two runs could both publish."""
        bucket, _ = split_address(location)
        if bucket in self._checked_buckets:
            return
        probe = f"{location.rpartition('/')[0]}/.draft-{uuid.uuid4().hex}"
        try:
            for _ in range(2):
                _create(probe, b"")
        except FileExistsError:
            self._checked_buckets.add(bucket)
            return
        finally:
            self.delete_object(probe)
        raise EverlensError(
            f"The store that holds {location} ignores If-None-Match, which keeps two runs from overwriting "
            "each other. Upgrade it, or put the root elsewhere. It can still hold the source."
        )

    def create_if_absent(self, location: str, content: bytes) -> None:
        self._require_conditional_writes(location)
        writer = uuid.uuid4().hex
        try:
            _create(location, content, Metadata={"writer": writer})
        except FileExistsError:
            # When a reply is lost the client sends again, and then collides with its own object.
            if writer not in _details(location).get("Metadata", {}).values():
                raise
