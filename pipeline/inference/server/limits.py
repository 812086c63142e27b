"""What one server accepts."""

import dataclasses

# Of one request.
MOST_IMAGES = 1000
# For a request's body to arrive. Until then it holds a place in the queue.
UPLOAD_SECONDS = 60


@dataclasses.dataclass(frozen=True)
class Limits:
    body_megabytes: float = 32
    megapixels: float = 64
    # Requests that are being read, waiting or being answered.
    queue: int = 128
