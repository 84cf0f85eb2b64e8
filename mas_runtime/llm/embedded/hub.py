"""Lists and downloads the files of a Hugging Face repository, pinned to one commit."""

from __future__ import annotations

import contextlib
import functools
import hashlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants, errors

from mas_runtime.core.errors import SetupError
from mas_runtime.llm.embedded.child import SendReport

_TIMEOUT_S = 60


class HubRepository:
    def __init__(self, name: str, staging: Path) -> None:
        self.name, self.staging = name, staging
        with self._translate_errors():
            info = hub.model_info(name, files_metadata=True, timeout=_TIMEOUT_S)
        self._commit = info.sha
        self.files = {file.rfilename: file for file in info.siblings or ()}
        for leftover in staging.rglob("*.incomplete"):
            leftover.unlink()

    def size(self, names: Sequence[str]) -> int:
        for file in (self.files[name] for name in names if self.files[name].size is None):
            with self._translate_errors():  # Some mirrors list no sizes.
                url = hub.hf_hub_url(self.name, file.rfilename, revision=self._commit)
                file.size = hub.get_hf_file_metadata(url, timeout=_TIMEOUT_S).size
        return sum(self.files[name].size or 0 for name in names)

    def cached(self, name: str) -> Path | None:
        """The file, if another program has already brought it into Hugging Face's own cache."""
        found = hub.try_to_load_from_cache(self.name, name, revision=self._commit)
        return Path(found) if isinstance(found, str) else None

    def download(self, names: Sequence[str], report: SendReport) -> list[Path]:
        """Returns the files' local paths. Files that are not cached are downloaded, and their checksums verified."""
        missing = [name for name in names if not self.cached(name)]
        total, done = self.size(missing), 0
        get = functools.partial(hub.hf_hub_download, self.name, revision=self._commit, local_dir=self.staging)
        with ThreadPoolExecutor(1) as pool, self._translate_errors():
            for name in missing:
                transfer = pool.submit(get, name)
                # The growing file tells the progress, whichever of its transports the hub's client uses.
                while wait([transfer], timeout=0.2).not_done:
                    report({"stage": "Downloading", "done": min(done + self._in_transit(), total - 1), "total": total})
                transfer.result()
                self._verify(name)
                done += self.size([name])
                report({"stage": "Downloading", "done": done, "total": total})
        return [self.staging / name if name in missing else self.cached(name) or Path(name) for name in names]

    def _in_transit(self) -> int:
        try:
            return sum(file.stat().st_size for file in self.staging.rglob("*.incomplete"))
        except FileNotFoundError:
            return 0

    def _verify(self, name: str) -> None:
        if stored := self.files[name].lfs:
            with (self.staging / name).open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != stored.sha256:
                    raise SetupError(f"{name} of {self.name} arrived damaged: its checksum differs. Try again.")

    @contextlib.contextmanager
    def _translate_errors(self) -> Iterator[None]:
        place = constants.ENDPOINT.rpartition("@")[2]
        try:
            yield
        except SetupError:
            raise
        except errors.GatedRepoError as error:
            raise SetupError(f"{self.name} is gated. Accept its terms at {place}, and set HF_TOKEN.") from error
        except Exception as error:  # The hub's client lets through the errors of whichever HTTP library it uses.
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
                raise SetupError(
                    f"there is no model '{self.name}' at {place}, or it is private. The embedded model takes a name "
                    "with a slash for a hub repository: check its spelling, or set HF_TOKEN."
                ) from error
            if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
                raise
            cause = f"HTTP {status}" if status else str(error).partition("\n")[0][:200].rstrip(".")
            raise SetupError(
                f"{self.name} is not on this machine yet, and could not be downloaded from {place}: {cause}. "
                "Connect to the network for this one download, or set MAS_EMBEDDED_MODEL to a GGUF file."
            ) from error
