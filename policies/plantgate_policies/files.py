"""The one way to a policy's files: inside its folder, within a size limit, and counted in its digest."""

import hashlib
import stat
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from plantgate_common.files import MAX_FILE_BYTES, read_file
from plantgate_common.problems import Problem, ProblemError
from plantgate_policies.manifest import MANIFEST_NAME

MAX_POLICY_BYTES = 128_000_000


class PolicyFiles:
    """Reads each file once, so the bytes in the digest are the bytes that run.

    With `held`, the files are those given, and the disk is not touched.
    """

    def __init__(self, folder: Path, held: Mapping[str, bytes] | None = None) -> None:
        self.folder = folder
        self.manifest_path = folder / MANIFEST_NAME
        self.contents: dict[str, bytes] = {}
        self._held = held

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.contents)

    @property
    def digest(self) -> str:
        listing = "".join(
            f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in sorted(self.contents.items())
        )
        return hashlib.sha256(listing.encode()).hexdigest()

    def read(self, name: str, key: str, limit: int = MAX_FILE_BYTES) -> bytes:
        """`key` is the manifest's key that led to this file."""
        if name not in self.contents:
            content = read_file(self._locate(name, key), limit) if self._held is None else self._held.get(name)
            if content is None:
                raise self._refusal(key, f"{name} is missing", "Supply it.")
            if len(content) > limit:
                raise self._refusal(key, f"{name} is larger than {limit:,} bytes", "Make the policy smaller.")
            if len(content) + sum(map(len, self.contents.values())) > MAX_POLICY_BYTES:
                raise self._refusal(key, f"the files exceed {MAX_POLICY_BYTES:,} bytes", "Make the policy smaller.")
            self.contents[name] = content
        return self.contents[name]

    def _locate(self, name: str, key: str) -> Path:
        outside = self._refusal(key, f"{name} leads outside the policy's folder", "Copy the file into the folder.")
        # Windows' reading of a path is the wider one: it also knows drives and backslashes.
        if PureWindowsPath(name).anchor or ".." in PureWindowsPath(name).parts:
            raise outside
        try:
            path = (self.folder / name).resolve()
            if not path.is_relative_to(self.folder.resolve()):
                raise outside
            if stat.S_ISREG(path.stat().st_mode):
                return path
            cause = f"{name!r} is not an ordinary file"
        except OSError as error:
            cause = f"{name} cannot be read ({error.strerror})"
        except (RuntimeError, ValueError):  # a circle of links; a NUL in the name
            cause = f"{name!r} is not a usable file name"
        raise self._refusal(key, cause, "Check the name, and that the file is in the policy's folder.")

    def _refusal(self, key: str, cause: str, remedy: str) -> ProblemError:
        return ProblemError(Problem(str(self.manifest_path), key, cause, remedy))
