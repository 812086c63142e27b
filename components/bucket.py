"""Google Cloud Storage, for `components.storage`. A name is always literal, never a pattern."""

import concurrent.futures
import contextlib
import os
import uuid
from collections.abc import Iterator
from typing import IO, Any

from components.errors import EverlensError

_LISTED_FIELDS = "nextPageToken,prefixes,items(name,size,generation,md5Hash)"


@contextlib.contextmanager
def _client(location: str) -> Iterator[Any]:
    # Slow to import, and local roots never need them.
    import aiohttp
    import google.auth.exceptions
    import requests
    from gcsfs.core import GCSFileSystem
    from gcsfs.retry import HttpError

    # Credentials are never looked up for an emulator, nor sent to one.
    token = "anon" if os.environ.get("STORAGE_EMULATOR_HOST", "default") not in ("", "default") else None
    sign_in = "Sign in with `gcloud auth application-default login`"
    try:
        # Other runs write to the same root, so a remembered listing would be wrong.
        yield GCSFileSystem(token=token, use_listings_cache=False)
    except (FileNotFoundError, FileExistsError) as error:
        raise type(error)(location) from error
    except google.auth.exceptions.GoogleAuthError as error:
        raise EverlensError(f"No valid credentials for {location}: {error}. {sign_in}.") from error
    except (aiohttp.ClientError, requests.RequestException, TimeoutError) as error:
        raise EverlensError(f"Cannot reach {location}: {error}. Check the network.") from error
    except (HttpError, OSError) as error:
        if getattr(error, "code", None) == 401 or str(error).startswith("Forbidden"):
            raise EverlensError(
                f"No access to {location}. {sign_in}, as an account with roles/storage.objectUser there."
            ) from error
        if isinstance(error, OSError):
            raise
        raise EverlensError(f"Cloud Storage failed on {location}: {error}. Try again.") from error


def _split(location: str) -> tuple[str, str]:
    bucket, _, key = location.removeprefix("gs://").partition("/")
    return bucket, key.rstrip("/")


def _pages(folder: str, **query: Any) -> Iterator[dict[str, Any]]:
    """One page at a time. gcsfs's own listing would hold all the details of millions of objects."""
    bucket, key = _split(folder)
    query |= {"prefix": f"{key}/" if key else None, "fields": _LISTED_FIELDS}
    while True:
        try:
            with _client(folder) as client:
                page = client.call("GET", "b/{}/o", bucket, json_out=True, **query)
        except FileNotFoundError:
            return
        yield page
        query["pageToken"] = page.get("nextPageToken")
        if not query["pageToken"]:
            return


def objects(folder: str) -> Iterator[tuple[str, int, str, str]]:
    """The location, size, generation and MD5 of all below a folder, zero-byte folder markers included."""
    bucket, _ = _split(folder)
    for page in _pages(folder):
        for item in page.get("items", []):
            location = f"gs://{bucket}/{item['name']}"
            yield location, int(item["size"]), str(item["generation"]), item.get("md5Hash", "")


def names(folder: str) -> set[str]:
    _, key = _split(folder)
    found = set()
    for page in _pages(folder, delimiter="/"):
        for name in [*page.get("prefixes", []), *(item["name"] for item in page.get("items", []))]:
            found.add(name.removeprefix(f"{key}/").rstrip("/"))
    return found - {""}


def is_folder(location: str) -> bool:
    pages = _pages(location, maxResults=1)
    # A bucket is a folder even when it is empty. A page may be empty and still have a successor.
    return any(page.get("items") or not _split(location)[1] for page in pages)


def _details(location: str) -> dict[str, Any] | None:
    bucket, key = _split(location)
    with contextlib.suppress(FileNotFoundError), _client(location) as client:
        return client.call("GET", "b/{}/o/{}", bucket, key, json_out=True) if key else None
    return None


def is_file(location: str) -> bool:
    return _details(location) is not None


def open_binary(location: str) -> IO[bytes]:
    with _client(location) as client:
        return client.open(location, "rb")


def read(location: str) -> bytes:
    with _client(location) as client:
        return client.cat_file(location)


def write(location: str, content: bytes) -> None:
    with _client(location) as client:
        client.pipe_file(location, content)


def create(location: str, content: bytes) -> None:
    """Writes with `ifGenerationMatch=0`, or raises FileExistsError."""
    signature = {"writer": uuid.uuid4().hex}
    try:
        with _client(location) as client:
            client.pipe_file(location, content, mode="create", metadata=signature)
    except FileExistsError:
        # When a reply is lost the client sends again, and then collides with its own object.
        if (_details(location) or {}).get("metadata") != signature:
            raise


def upload(path: str, location: str) -> None:
    """An upload that fails leaves nothing, where a file opened for writing would commit its first part."""
    with open(path, "rb"), _client(location) as client:
        client.put_file(path, location)


def copy(source: str, target: str) -> None:
    with _client(source) as client:
        client.cp_file(source, target)


def _delete(location: str) -> None:
    bucket, _, key = location.removeprefix("gs://").partition("/")
    with contextlib.suppress(FileNotFoundError), _client(location) as client:
        client.call("DELETE", "b/{}/o/{}", bucket, key)


def remove(location: str) -> None:
    """Removes an object and all below it. The bucket itself stays."""
    doomed = [name for name, *_ in objects(location)]
    if _split(location)[1]:
        doomed.append(location.rstrip("/"))
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        list(pool.map(_delete, doomed))
