"""Amazon S3 and the stores that speak its protocol, through s3fs. The usual AWS_* variables apply."""

import base64
import contextlib
import gzip
import io
import itertools
import os
import re
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import IO, Any

from components.errors import EverlensError, InvalidError
from components.io.credentials import has_credentials
from components.io.storage import conditional_writes
from components.io.storage.backend import File
from components.io.storage.bucket import (
    BLOCK_BYTES,
    Bucket,
    ListingPage,
    ObjectDetails,
    no_such_bucket,
    split_address,
    split_folder,
)

_SETUP = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL unless the store is Amazon's"
# Amazon asks for another try when two conditional writes of one key overlap.
_CONFLICT_PAUSES = (0.1, 0.5, 2.0)
_GZIP_START = b"\x1f\x8b"
# 1 GB, so that one small object cannot fill the memory.
_MOST_UNZIPPED_BLOCKS = (1 << 30) // BLOCK_BYTES


def _error_code(error: BaseException) -> str:
    """Returns the service's own code. s3fs turns its errors into OSErrors, and not alike for every store."""
    return getattr(error.__cause__, "response", {}).get("Error", {}).get("Code", "")


@contextlib.contextmanager
def _client(location: str, **options: Any) -> Iterator[Any]:
    # Slow to import, and local roots never need them.
    import aiohttp
    import botocore.exceptions as boto
    from s3fs import S3FileSystem
    from s3fs.utils import FileExpired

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
            config_kwargs={
                "request_checksum_calculation": "when_required",
                "max_pool_connections": 32,
                **options,
            },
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
            raise no_such_bucket(location) from error
        # SeaweedFS reports an open file that was removed as one that was replaced.
        if isinstance(error, FileNotFoundError | FileExpired):
            raise FileNotFoundError(location) from error
        if code == "PreconditionFailed":
            raise FileExistsError(location) from error
        if isinstance(error, PermissionError):
            raise EverlensError(
                f"No access to {location} ({code}). {_SETUP}. "
                "The account must be allowed to list the bucket, and to get, put and delete its objects."
            ) from error
        raise EverlensError(f"The store failed on {location}: {error}. Try again.") from error


def _call(method: str, location: str, **request: Any) -> dict[str, Any]:
    bucket, key = split_address(location)
    # To sign an open file's content, the client would read it before the request has begun.
    is_streamed = isinstance(request.get("Body"), io.IOBase)
    options = {"s3": {"payload_signing_enabled": False}} if is_streamed else {}
    with _client(location, **options) as client:
        return client.call_s3(method, Bucket=bucket, Key=key, **request)


def _md5(etag: str) -> str:
    """Returns the MD5 in base64, or nothing. The ETag of an object that was uploaded in parts is no MD5."""
    digest = re.fullmatch(r'"?([0-9a-f]{32})"?', etag)
    return base64.b64encode(bytes.fromhex(digest[1])).decode() if digest else ""


def _create(location: str, content: bytes | IO[bytes], **request: Any) -> str:
    """Creates an object or raises FileExistsError. Returns the name that the store gives itself."""
    pauses = list(_CONFLICT_PAUSES)
    while True:
        try:
            answer = _call("put_object", location, Body=content, IfNoneMatch="*", **request)
            return answer["ResponseMetadata"]["HTTPHeaders"].get("server", "")
        except EverlensError as error:
            is_conflict = _error_code(error.__cause__ or error) == "ConditionalRequestConflict"
            if not (pauses and is_conflict and isinstance(content, bytes)):
                raise
            time.sleep(pauses.pop(0))


def _unzipped(stored: bytes) -> bytes:
    """Returns what a browser would get of an object that is stored with `Content-Encoding: gzip`."""
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(stored)) as file:
            stream = iter(lambda: file.read(BLOCK_BYTES), b"")
            blocks = list(itertools.islice(stream, _MOST_UNZIPPED_BLOCKS + 1))
    except (OSError, EOFError, zlib.error):
        # It may only be mislabelled. Whoever reads it says what is wrong, of this file alone.
        return stored
    return b"".join(blocks) if len(blocks) <= _MOST_UNZIPPED_BLOCKS else stored


def _is_zipped(location: str) -> bool:
    return "gzip" in _call("head_object", location).get("ContentEncoding", "").lower()


class S3(Bucket):
    def __init__(self) -> None:
        self._checked_buckets = set[str]()

    def file_system(self, location: str) -> AbstractContextManager[Any]:
        return _client(location)

    def list_page(self, folder: str, token: str | None, *, shallow: bool, limit: int) -> ListingPage:
        bucket, prefix = split_folder(folder)
        query = {"Bucket": bucket, "Prefix": prefix, "MaxKeys": limit}
        if shallow:
            query["Delimiter"] = "/"
        if token:
            query["ContinuationToken"] = token
        with _client(folder) as client:
            page = client.call_s3("list_objects_v2", **query)
        objects = [
            File(item["Key"], item["Size"], item["ETag"], md5=_md5(item["ETag"]))
            for item in page.get("Contents", [])
        ]
        subfolders = [item["Prefix"] for item in page.get("CommonPrefixes", [])]
        next_token = page["NextContinuationToken"] if page.get("IsTruncated") else None
        return ListingPage(objects, subfolders, next_token)

    def head_object(self, location: str) -> ObjectDetails:
        head = _call("head_object", location)
        return ObjectDetails(head["ContentLength"], _md5(head.get("ETag", "")), head.get("Metadata", {}))

    def read_bytes(self, location: str) -> bytes:
        stored = super().read_bytes(location)
        # Unlike Google's, these stores hand out such an object as it is stored.
        return _unzipped(stored) if stored.startswith(_GZIP_START) and _is_zipped(location) else stored

    def open_binary(self, location: str) -> IO[bytes]:
        if _is_zipped(location):
            return io.BytesIO(self.read_bytes(location))
        return super().open_binary(location)

    def delete_object(self, location: str) -> None:
        _call("delete_object", location)

    def put_if_absent(self, location: str, content: bytes, metadata: dict[str, str]) -> None:
        self.require_conditional_writes(location.rpartition("/")[0])
        _create(location, content, Metadata=metadata)

    def require_conditional_writes(self, folder: str) -> None:
        bucket, _ = split_address(folder)
        if bucket not in self._checked_buckets:
            conditional_writes.require_safe(folder, _create, self.remove_file)
            self._checked_buckets.add(bucket)
