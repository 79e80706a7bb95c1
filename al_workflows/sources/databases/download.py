"""Downloads that are retried, and checked before they are kept."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pooch
import requests
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from al_workflows.atomic import replacing
from al_workflows.errors import InputError

TIMEOUT = 120  # seconds without a byte
logger = logging.getLogger(__name__)

retried = retry(
    retry=retry_if_exception_type((requests.RequestException, ValueError)),
    stop=stop_after_attempt(4),
    wait=wait_exponential(0.5),
    reraise=True,
)


def cache_folder() -> Path:
    """Return where downloads and converted releases are kept."""
    return Path(os.environ.get("ALW_CACHE") or pooch.os_cache("al-workflows")).expanduser()


class _Progress:
    """What pooch expects of a progress bar."""

    def __init__(self, name: str) -> None:
        self.name, self.total, self.done = name, 0, 0

    def update(self, size: int) -> None:
        self.done += size
        whole = f" of {self.total / 1e6:,.0f}" if self.total else ""
        logger.info("Downloading %s: %s%s MB", self.name, f"{self.done / 1e6:,.0f}", whole)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        """Do nothing."""


def fetch(url: str, path: Path, verify: Callable[[Path], object]) -> None:
    """Download a file, and give it its name only if ``verify`` raises no `ValueError`."""

    @retried
    def attempt() -> None:
        with replacing(path) as scratch:
            pooch.HTTPDownloader(_Progress(path.name), 2**20, timeout=TIMEOUT)(url, str(scratch), None)
            try:
                verify(scratch)
            except ValueError as error:
                raise ValueError(str(error).replace(str(scratch), "what came")) from error

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        attempt()
    except (requests.RequestException, ValueError) as error:
        raise InputError(
            f"could not download {path.name} ({cause(error)}). Try again, or fetch {url} yourself and "
            f"save it as {path}"
        ) from error


def get_json(url: str) -> Any:
    """Return the JSON at an address."""
    response = requests.get(url, timeout=TIMEOUT)
    response.raise_for_status()
    return response.json()


def cause(error: Exception) -> str:
    """Say in a few words why a request failed."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code}"
    if isinstance(error, requests.JSONDecodeError):
        return "the answer is not JSON"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server cannot be reached"
    return "the transfer was cut" if isinstance(error, requests.RequestException) else str(error)
